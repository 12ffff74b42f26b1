#!/bin/bash
# usage: echo-service.sh PROGRAM. Clients of the example come and go, at once and in turn.
set -euo pipefail

program=$1 name=echo-$$
coproc server { exec "$program" serve "$name"; }
server_pid=$!
trap 'kill "$server_pid" 2>/dev/null || true' EXIT
exec 3<&"${server[0]}"

# expect COUNT TEXT: the server's next lines hold that text so many times.
expect() {
	local left=$1 line
	while ((left)); do
		read -r -t 30 line <&3
		[[ $line != "$2" ]] || left=$((left - 1))
	done
}

call() {
	[[ $("$program" call "$name" one "two $1") == $'ONE\nTWO '"$1" ]]
}

expect 1 ready
"$program" list | grep -x "$name"
callers=()
for i in 1 2 3; do
	call "$i" &
	callers+=($!)
done
for caller in "${callers[@]}"; do
	wait "$caller"
done
expect 3 "a client went"
call 4
expect 1 "a client went"

kill "$server_pid"
wait "$server_pid"
"$program" call "$name" anyone 2>&1 | grep 'no such service' || ((PIPESTATUS[1] == 0))

#!/bin/bash
# Runs the io_uring example, whose path is the argument, in each of its modes.
# shellcheck source=tests/support/check.sh
source "$(dirname "$0")/../support/check.sh"

: >"$scratch/empty"
head -c 3000001 /dev/urandom >"$scratch/large"
if ! refusal=$(LC_ALL=C "$1" <"$scratch/empty" 2>&1); then
	echo "$refusal"
	[[ $refusal == *io_uring_queue_init:*@(not permitted|not implemented) ]] && exit 77
	[[ $refusal == *cleat_uring_open:* ]] && printf '%s\n' "$(uname -r)" 5.19 | sort -CV && exit 77
	exit 1
fi

for mode in '' --no-cache --no-registration; do
	for file in "$scratch/empty" "$scratch/large"; do
		"$1" ${mode:+"$mode"} <"$file" >"$scratch/copy"
		cmp "$file" "$scratch/copy"
	done
	# Pipes give short reads and writes.
	dd if="$scratch/large" bs=5001 status=none | "$1" ${mode:+"$mode"} | cmp "$scratch/large"
done

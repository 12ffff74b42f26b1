#!/bin/bash
# Runs the io_uring example, whose path is the argument, in each of its modes.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

: >"$folder/empty"
head -c 3000001 /dev/urandom >"$folder/large"
if ! refusal=$(LC_ALL=C "$1" <"$folder/empty" 2>&1); then
	echo "$refusal"
	[[ $refusal == *io_uring_queue_init:*@(not permitted|not implemented) ]] && exit 77
	exit 1
fi

for mode in '' --no-cache --no-registration; do
	for file in "$folder/empty" "$folder/large"; do
		"$1" ${mode:+"$mode"} <"$file" >"$folder/copy"
		cmp "$file" "$folder/copy"
	done
	# Pipes give short reads and writes.
	dd if="$folder/large" bs=5001 status=none | "$1" ${mode:+"$mode"} | cmp "$folder/large"
done

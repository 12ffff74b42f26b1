# shellcheck shell=bash
# For tests in shell. Gives them $scratch, a folder that goes when they end.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect STATUS COMMAND...: leaves both of the command's streams in $output.
expect() {
	local status=0
	output=$("${@:2}" 2>&1) || status=$?
	((status == $1)) || give_up "the status was $status, not $1"
}

says() {
	grep -qE -- "$1" <<<"$output" || give_up "nothing matches: $1"
}

never_says() {
	! grep -qE -- "$1" <<<"$output" || give_up "something matches: $1"
}

# holds JQ-EXPRESSION: the output is JSON, and this is true of it.
holds() {
	jq -e "$1" <<<"$output" >/dev/null || give_up "not true: $1"
}

give_up() {
	printf '%s\n%s, line %s: %s\n' "${output:-}" "${BASH_SOURCE[2]}" "${BASH_LINENO[1]}" "$1" >&2
	exit 1
}

# The caller's own choices, and those of a batch job around the tests, must not reach them.
for name in $(compgen -e); do
	case $name in
	FI_* | CLEAT_* | OMPI_MCA_* | MPIR_CVAR_* | SLURM_* | PBS_* | LSB_*) unset "$name" ;;
	esac
done
export HOME=$scratch
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

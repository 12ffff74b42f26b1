# shellcheck shell=bash
# What a user does with Cleat once it is installed, far from the checkout.
# shellcheck source=tests/support/check.sh
source "$(dirname "$0")/../support/check.sh"

user_project=$(realpath "$(dirname "$0")/user")
cd "$scratch"
head -c 3000000 /dev/urandom >original

# copies PROGRAM: runs the cache's example, unless io_uring is forbidden here.
copies() {
	local complaint
	if ! complaint=$("$1" <original 2>&1 >copy); then
		expect 0 grep -E 'io_uring_queue_init' <<<"$complaint"
		return
	fi
	expect 0 cmp original copy
}

# build_user_project CMAKE-OPTION...
build_user_project() {
	rm -rf user
	expect 0 cmake -G Ninja -S "$user_project" -B user "$@"
	expect 0 cmake --build user
	copies user/uring_copy
}

# use_prefix PREFIX
use_prefix() {
	local examples=$1/share/doc/cleat/examples flags

	expect 0 mpicc.openmpi "$examples/halo.c" -o halo -lm
	expect 0 env FI_CLEAT_STATS=on "$1/bin/cleat" run -- mpirun.openmpi -n 2 --oversubscribe \
		--bind-to none --mca mpi_yield_when_idle 1 ./halo 16 10
	says ' sent=[1-9]'
	expect 0 "$1/bin/cleat" ls

	read -ra flags < <(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs cleat-uring liburing)
	expect 0 cc "$examples/uring_copy.c" -o uring_copy "${flags[@]}" -Wl,-rpath,"$1/lib"
	copies ./uring_copy
	build_user_project -DCMAKE_PREFIX_PATH="$1" -DEXAMPLES="$examples"
	expect 0 test -s "$1/share/man/man7/fi_cleat.7"
}

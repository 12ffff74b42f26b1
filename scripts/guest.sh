# shellcheck shell=bash
# Running tests on one of Debian's kernels in QEMU, for the test tiers. Packages are unpacked into
# the build folder and never installed: this machine's boot loader is none of our business.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
PATH+=:/usr/sbin:/sbin

if [[ $(uname -m) != x86_64 || ! -f /etc/debian_version ]]; then
	echo "${0##*/}: needs Debian on x86-64" >&2
	exit 1
fi
# shellcheck disable=SC2034
own_suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay dummy veth bridge sch_tbf ib_uverbs
	rdma_ucm rdma_rxe crypto-crc32)

# open_archive FOLDER SUITE ARCHITECTURE: sets $apt, the options for package lists of our own.
open_archive() {
	local mirror
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	[[ $mirror ]] || { echo "${0##*/}: apt knows no Debian mirror; run apt-get update" >&2 && exit 1; }
	rm -rf "$1"
	mkdir -p "$1/lists/partial" "$1/archives/partial"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$1/sources"
	apt=(-o APT::Architecture="$3" -o APT::Architectures="$3" -o APT::Sandbox::User=root
		-o Acquire::Languages=none -o Dir::Cache="$1" -o Dir::State="$1"
		-o Dir::State::status=/dev/null -o Dir::Etc::SourceList="$1/sources"
		-o Dir::Etc::SourceParts=/dev/null)
	apt-get -qq "${apt[@]}" update
}

# unpack_packages FOLDER PACKAGE-FILE...
unpack_packages() {
	local package
	mkdir -p "$1"/usr/{bin,lib,sbin}
	ln -st "$1" usr/{bin,lib,sbin}
	for package in "${@:2}"; do
		dpkg-deb --fsys-tarfile "$package" | tar -xC "$1" --keep-directory-symlink
	done
}

unpack_kernel() (
	local new=$kernel.new release
	open_archive "$new" "$1" "${2%%-*}"
	cd "$new" || exit
	apt-cache "${apt[@]}" depends --recurse --important "linux-image-$2" |
		grep -E '^linux-(base|binary|image|modules)-[0-9]' | xargs apt-get -qq "${apt[@]}" download
	unpack_packages tree ./*.deb
	release=$(ls tree/lib/modules)
	depmod --basedir tree "$release"

	mkdir -p kept/modules
	modprobe --dirname tree --set-version "$release" --config /dev/null --show-depends --quiet \
		--all "${modules[@]}" >needed || true # not every kernel has every one
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed | while read -r module; do
		name=$(basename "$module" .xz)
		xzcat --force "$module" >"kept/modules/$name"
		echo "$name" >>kept/modules/order
	done
	find tree -type f -name 'vmlinuz*' -exec mv {} kept/vmlinuz ';'
	rm -rf "$kernel"
	mv kept "$kernel"
	rm -rf "$new"
)

# fetch_kernel SUITE FLAVOUR: sets $kernel, a folder with what linux-image-FLAVOUR names there.
fetch_kernel() {
	kernel=$root/build/guest/$1-$2
	[[ $kernel/modules/order -nt $root/scripts/guest.sh ]] || unpack_kernel "$@"
}

# boot SYSTEM QEMU-COMMAND... -- COMMAND...
# Runs the command on $kernel, in a throwaway copy of the system's files and of the checkout.
# The first console carries its output and the second its exit status.
boot() (
	local system=$1 qemu=() status share=security_model=none,readonly=on,multidevs=remap
	shift
	while [[ $1 != -- ]]; do
		qemu+=("$1")
		shift
	done
	cd "$kernel" || exit
	cp "$system/bin/busybox" "$root/tests/guest/init" .
	echo "$root" >place
	printf '%q ' "${@:2}" >./command
	find busybox init place command modules | busybox cpio -o -H newc -R 0:0 2>/dev/null >initrd
	: >status
	timeout --foreground 7200 "${qemu[@]}" -accel tcg -m 3G \
		-nodefaults -nic none -display none -no-reboot -kernel vmlinuz -initrd initrd \
		-append 'console=ttyS0 console=ttyAMA0 panic=-1 mitigations=off init_on_alloc=0 no_timer_check' \
		-virtfs "local,path=${system//,/,,},mount_tag=system,$share" \
		-virtfs "local,path=${root//,/,,},mount_tag=checkout,$share" \
		-serial file:kernel.log -device virtio-serial-pci \
		-chardev stdio,id=output -device virtconsole,chardev=output \
		-chardev file,id=status,path=status -device virtconsole,chardev=status </dev/null

	status=$(tr -dc 0-9 <status)
	[[ $status ]] || echo "${0##*/}: the guest stopped early; see $kernel/kernel.log" >&2
	exit "${status:-1}"
)

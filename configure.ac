AC_PREREQ([2.69])
AC_INIT([perfstream], [0.1.0])
AC_CONFIG_SRCDIR([proto/error.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AC_SUBST([ARFLAGS], [cr])
AM_PROG_AR
AC_PROG_RANLIB

dnl Each version is the first that has all that we use. Whatever is lacking is reported at once, after the last check.
PKG_PROG_PKG_CONFIG
lacking=
AC_DEFUN([LACKS], [AS_VAR_APPEND([lacking], ["
  $1"])])

dnl NEED_MODULES(PREFIX, NAME:VERSION...) sets PREFIX_CFLAGS and PREFIX_LIBS.
AC_DEFUN([NEED_MODULES], [
	modules=
	for module in m4_normalize([$2]); do
		name=${module%:*} least=${module##*:}
		modules="$modules $name"
		PKG_CHECK_EXISTS([$name >= $least], [], [
			version=$($PKG_CONFIG --modversion $name 2>/dev/null)
			LACKS([$name $least or later (found ${version:-none})])])
	done
	PKG_CHECK_MODULES([$1], [$modules], [], [:])
])
NEED_MODULES([JSONC], [json-c:0.15])
NEED_MODULES([DAEMON], [libevent_core:2.1.8 libevent_extra:2.1.8 libelf:0.165 libdw:0.171
	liblzma:5.0 libcap:2.31])
NEED_MODULES([ZSTD], [libzstd:1.4])
dnl Capstone is not linked: the worker loads it at its first user probe.
NEED_MODULES([CAPSTONE], [capstone:4.0])
AC_SEARCH_LIBS([dlopen], [dl])
NEED_MODULES([KEEPER], [libsystemd:209 libbpf:1.0])
NEED_MODULES([ZLIB], [zlib:1.2])
NEED_MODULES([SECCOMP], [libseccomp:2.2.1])
AC_CHECK_LIB([iberty], [cplus_demangle], [AC_SUBST([DEMANGLE_LIBS], [-liberty])],
	[LACKS([libiberty, which demangles symbols])])
AC_CHECK_FUNC([strerrorname_np], [], [LACKS([glibc 2.32 or later])])
AC_CHECK_DECL([PERF_FORMAT_LOST], [],
	[LACKS([the headers of Linux 6.0 or later (what is built with them runs on 5.10)])],
	[[#include <linux/perf_event.h>]])
AS_IF([test -n "$lacking"], [AC_MSG_ERROR([perfstream cannot be built without:$lacking
Debian 12, Ubuntu 24.04 and their successors have all that it needs, and ./bootstrap installs it there.])])

dnl OPTIONAL_LIBRARY(NAME, VERSION, MACRO, PURPOSE, CHECK, [NEED]): CHECK sets found=yes where the library is
dnl usable. NEED is what a message says is lacking, if that is not NAME.
AC_DEFUN([OPTIONAL_LIBRARY], [
	AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $4])])
	found=no
	AS_IF([test "x$with_$1" != xno], [$5])
	AS_CASE([$with_$1:$found],
		[yes:no], [AC_MSG_ERROR([--with-$1 was given, but there is no m4_default([$6], [$1]) $2 or later])],
		[:no], [AC_MSG_WARN([leaving out $4: there is no m4_default([$6], [$1]) $2 or later])])
	AS_IF([test $found = yes], [AC_DEFINE([$3], [1], [Define to build $4.])])
	AM_CONDITIONAL([$3], [test $found = yes])
])
OPTIONAL_LIBRARY([libipt], [2.0], [HAVE_LIBIPT], [Intel PT decoding],
	[AC_CHECK_LIB([ipt], [pt_insn_event], [found=yes; AC_SUBST([LIBIPT_LIBS], [-lipt])])])
AC_ARG_VAR([CLANG], [the clang that compiles the BPF programs])
AC_CHECK_PROG([CLANG], [clang], [clang])
AS_CASE([$($CC -dumpmachine)], [x86_64*], [BPF_ARCH=x86], [aarch64*], [BPF_ARCH=arm64])
AC_SUBST([BPF_ARCH])
dnl For the BPF target clang does not look in the directory that has this architecture's <asm/types.h>.
AC_SUBST([BPF_CPPFLAGS], ["$($PKG_CONFIG --cflags libbpf) -idirafter /usr/include/$($CC -print-multiarch)"])
OPTIONAL_LIBRARY([bpf], [14], [HAVE_BPF], [the syscall: events], [
	echo '_Static_assert(__clang_major__ >= 14, "");' >conftest.c
	AS_IF([test -n "$BPF_ARCH" && test -n "$CLANG" &&
		$CLANG -target bpf -c conftest.c -o conftest.o 2>&AS_MESSAGE_LOG_FD], [found=yes])
	rm -f conftest.c conftest.o], [clang for x86-64 or arm64, version])
OPTIONAL_LIBRARY([sqlite], [3.24], [HAVE_SQLITE], [the SQLite export],
	[PKG_CHECK_MODULES([SQLITE], [sqlite3 >= 3.24], [found=yes], [:])])
OPTIONAL_LIBRARY([libnats], [3.4], [HAVE_LIBNATS], [forwarding to NATS],
	[PKG_CHECK_MODULES([LIBNATS], [libnats >= 3.4], [found=yes], [:])])
OPTIONAL_LIBRARY([cmocka], [1.1], [HAVE_CMOCKA], [the unit tests],
	[PKG_CHECK_MODULES([CMOCKA], [cmocka >= 1.1], [found=yes], [:])])
OPTIONAL_LIBRARY([libtraceevent], [1.3], [HAVE_LIBTRACEEVENT], [the tests that compare tracepoint formats],
	[PKG_CHECK_MODULES([TRACEEVENT], [libtraceevent >= 1.3], [found=yes], [:])])

dnl The files that every event passes through are optimised as one. Their objects hold ordinary code as well, so
dnl that the test programs link quickly.
AC_CACHE_CHECK([whether $CC can optimise across files], [perfstream_cv_lto], [
	saved_CFLAGS=$CFLAGS
	CFLAGS="$CFLAGS -Werror -flto -ffat-lto-objects"
	AC_LINK_IFELSE([AC_LANG_PROGRAM()], [perfstream_cv_lto=yes], [perfstream_cv_lto=no])
	CFLAGS=$saved_CFLAGS])
AS_IF([test $perfstream_cv_lto = yes], [
	AC_SUBST([LTO_CFLAGS], ['-flto -ffat-lto-objects'])
	AC_SUBST([LTO_LDFLAGS], ['-flto=auto'])
	AC_SUBST([NO_LTO_LDFLAGS], ['-fno-lto'])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

dnl The distribution's Python comes first, because that is the one its packaged pytest belongs to.
AC_ARG_VAR([PYTHON], [the Python 3, with pytest and jsonschema, that runs the tests])
AC_PATH_PROG([PYTHON], [python3], [python3], [/usr/bin$PATH_SEPARATOR$PATH])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

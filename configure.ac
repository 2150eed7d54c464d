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

PKG_CHECK_MODULES([JSONC], [json-c >= 0.15])
PKG_CHECK_MODULES([DAEMON],
	[libevent_core >= 2.1 libevent_extra libsystemd libbpf libelf libdw libzstd libcap])
PKG_CHECK_MODULES([ZLIB], [zlib])
PKG_CHECK_MODULES([SECCOMP], [libseccomp])
AC_CHECK_LIB([iberty], [cplus_demangle], [AC_SUBST([DEMANGLE_LIBS], [-liberty])],
	[AC_MSG_ERROR([libiberty, which demangles symbols, is missing])])

dnl OPTIONAL_LIBRARY(NAME, MACRO, PURPOSE, CHECK): CHECK sets found=yes where the library is usable.
AC_DEFUN([OPTIONAL_LIBRARY], [
	AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $3])])
	found=no
	AS_IF([test "x$with_$1" != xno], [$4])
	AS_IF([test "x$with_$1$found" = xyesno], [AC_MSG_ERROR([--with-$1 was given, but $1 is missing])])
	AS_IF([test $found = yes], [AC_DEFINE([$2], [1], [Define to build $3.])])
	AM_CONDITIONAL([$2], [test $found = yes])
])
OPTIONAL_LIBRARY([libipt], [HAVE_LIBIPT], [Intel PT decoding],
	[AC_CHECK_LIB([ipt], [pt_blk_alloc_decoder], [found=yes; AC_SUBST([LIBIPT_LIBS], [-lipt])])])
OPTIONAL_LIBRARY([sqlite], [HAVE_SQLITE], [the SQLite export],
	[PKG_CHECK_MODULES([SQLITE], [sqlite3], [found=yes], [:])])
OPTIONAL_LIBRARY([libnats], [HAVE_LIBNATS], [forwarding to NATS],
	[PKG_CHECK_MODULES([LIBNATS], [libnats >= 3.4], [found=yes], [:])])
OPTIONAL_LIBRARY([cmocka], [HAVE_CMOCKA], [the unit tests],
	[PKG_CHECK_MODULES([CMOCKA], [cmocka], [found=yes], [:])])
dnl The tests hold the daemon's reading of tracepoint formats against this library's.
PKG_CHECK_MODULES([TRACEEVENT], [libtraceevent])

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

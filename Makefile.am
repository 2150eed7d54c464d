AM_CPPFLAGS = -include config.h -I$(top_srcdir) -I$(top_srcdir)/daemon -I$(top_builddir)/daemon \
	-DSBINDIR='"$(sbindir)"' -DPKGLIBEXECDIR='"$(pkglibexecdir)"' -DPKGDATADIR='"$(pkgdatadir)"' \
	$(JSONC_CFLAGS) $(DAEMON_CFLAGS) $(ZSTD_CFLAGS) $(CAPSTONE_CFLAGS) $(SECCOMP_CFLAGS) $(SQLITE_CFLAGS) \
	$(LIBNATS_CFLAGS) $(CMOCKA_CFLAGS) \
	$(KEEPER_CFLAGS) $(TRACEEVENT_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wvla -Wno-missing-field-initializers $(WERROR)
AM_LDFLAGS = -Wl,--as-needed $(NO_LTO_LDFLAGS)
HOT_LINK = -Wl,--as-needed $(LTO_LDFLAGS)

PROTO_LINK = libproto.a $(JSONC_LIBS) -lm
DAEMON_LINK = libdaemon.a $(PROTO_LINK) $(DAEMON_LIBS) $(ZSTD_LIBS) $(KEEPER_LIBS) $(SECCOMP_LIBS) \
	$(DEMANGLE_LIBS) $(LIBIPT_LIBS)

bin_PROGRAMS =
sbin_PROGRAMS =
pkglibexec_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
check_LIBRARIES =
BUILT_SOURCES =
CLEANFILES =
TESTS =
EXTRA_DIST = CHANGELOG.md

# What every event passes through.
HOT_FILES = analyze/analysis analyze/condition analyze/labels analyze/metric analyze/open_pairs \
	analyze/operand analyze/pair analyze/rule analyze/compile/event_set decode/tracepoint/plan decode/sample enrich/cgroups \
	enrich/tasks capture/drain pipeline/pipeline source/ring/merge durable/durable stream/backlog stream/encode/encode \
	stream/encode/fields stream/encode/writer stream/output
$(HOT_FILES:%=daemon/%.$(OBJEXT)): AM_CFLAGS += $(LTO_CFLAGS)
perfstream_worker_LDFLAGS = $(HOT_LINK)
perfstream_replay_LDFLAGS = $(HOT_LINK)
tests_bench_scale_LDFLAGS = $(HOT_LINK)

include proto/local.am
include daemon/local.am
include daemon/bpf/local.am
include daemon/recipes/local.am
include client/local.am
include systemd/local.am
include docs/local.am
include tests/local.am
include tests/targets.am

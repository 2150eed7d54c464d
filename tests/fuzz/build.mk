# Read after the build tree's Makefile, whose flags and source lists it uses.
# A fuzzer links against an instrumented copy of the libraries, the exporters and tests/support.

FUZZ_CC = clang
FUZZ_FLAGS = -std=gnu11 -pthread -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_LIBS = $(filter-out %.a,$(TEST_LINK)) $(ZLIB_LIBS) $(SQLITE_LIBS)
FUZZ_SOURCES = $(filter-out %/main.c,$(filter %.c,$(libproto_a_SOURCES) $(libdaemon_a_SOURCES) \
	$(libsupport_a_SOURCES) $(libclient_a_SOURCES) $(perfstream_export_SOURCES) \
	$(libanswer_a_SOURCES) $(perfstream_query_SOURCES)))
FUZZ_OBJECTS = $(patsubst %.c,fuzz/%.o,$(sort $(FUZZ_SOURCES)))

.SECONDARY:

fuzz/%.o: $(top_srcdir)/%.c | $(BUILT_SOURCES)
	mkdir -p $(@D)
	$(FUZZ_CC) $(DEFS) -I. $(AM_CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

fuzz/libproduct.a: $(FUZZ_OBJECTS)
	rm -f $@
	$(AR) qcs $@ $^

fuzz/fuzz_%: fuzz/tests/fuzz/fuzz_%.o fuzz/libproduct.a
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(FUZZ_LIBS)

-include $(FUZZ_OBJECTS:.o=.d) $(wildcard fuzz/tests/fuzz/*.d)

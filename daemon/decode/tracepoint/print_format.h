/* What a tracepoint's print format says about its fields: their notations, and the names of their values. */
#pragma once

#include "decode/tracepoint/expression.h"
#include "decode/tracepoint/format.h"

/* Sets `form` and `naming` of the fields it understands, and adds the expressions that name their values
 * to `expressions`. An argument of the print format that is not understood is skipped, without harm to the
 * others. Returns whether every __print_flags and __print_symbolic of a field was compiled with all its
 * entries. */
bool print_format_apply(struct format *format, const struct plan_kernel *kernel,
			struct expressions *expressions);

/* What a tracepoint's print format says about its fields: their notations, and the names of their values. */
#pragma once

#include "decode/tracepoint/expression.h"
#include "decode/tracepoint/format.h"

/* Sets the form and the naming of the fields it understands, and keeps the trees for their names in
 * `expressions`. Each argument stands alone, so one that is not understood costs nothing else. Returns
 * whether every flag and symbol table over a field was compiled whole. */
bool print_format_apply(struct format *format, const struct plan_kernel *kernel,
			struct expressions *expressions);

#include "stream/stack.h"

static void encode_original_bytes(struct json *json, const struct frame *frame, bool symbol, bool dso)
{
	json_literal(json, ",\"bytes\":{");
	if (symbol) {
		json_literal(json, "\"symbol\":");
		json_hex(json, frame->symbol, frame->symbol_size);
	}
	if (symbol && dso)
		json_literal(json, ",");
	if (dso) {
		json_literal(json, "\"dso\":");
		json_hex(json, frame->dso, frame->dso_size);
	}
	json_literal(json, "}");
}

static void encode_frame(struct json *json, const struct frame *frame, bool leaf)
{
	bool symbol_changed = false, dso_changed = false;

	json_literal(json, "{\"ip\":");
	json_address(json, frame->ip);
	if (frame->symbol) {
		json_literal(json, ",\"symbol\":");
		symbol_changed = !json_string(json, frame->symbol, frame->symbol_size);
	}
	if (frame->symbol && leaf) {
		json_literal(json, ",\"symbol_offset\":");
		json_unsigned(json, frame->symbol_offset);
	}
	if (frame->dso) {
		json_literal(json, ",\"dso\":");
		dso_changed = !json_string(json, frame->dso, frame->dso_size);
	}
	if (frame->has_offset) {
		json_literal(json, ",\"offset\":");
		json_unsigned(json, frame->offset);
	}
	if (symbol_changed || dso_changed)
		encode_original_bytes(json, frame, symbol_changed, dso_changed);
	json_literal(json, "}");
}

void encode_stack(struct json *json, const struct stack *stack)
{
	json_literal(json, ",\"stack\":[");
	for (size_t i = 0; i < stack->count; i++) {
		if (i)
			json_literal(json, ",");
		encode_frame(json, &stack->frames[i], i == 0);
	}
	json_literal(json, "]");
	if (stack->truncated)
		json_literal(json, ",\"stack_truncated\":true");
}

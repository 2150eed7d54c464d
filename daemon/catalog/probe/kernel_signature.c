/* The signatures of the kernel's functions, from its BTF. */
#include "catalog/probe/values.h"
#include "host/btf.h"

#include <bpf/btf.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

struct search {
	const char *function;
	struct signature *signature;
};

/* Skips typedefs and qualifiers. */
static const struct btf_type *plain_type(const struct btf *btf, uint32_t id)
{
	const struct btf_type *type = btf__type_by_id(btf, id);

	while (btf_is_mod(type) || btf_is_typedef(type))
		type = btf__type_by_id(btf, type->type);
	return type;
}

static bool has_name(const struct btf *btf, const struct btf_type *type, const char *name)
{
	return !strcmp(btf__name_by_offset(btf, type->name_off), name);
}

/* Before Linux 6.0 no enum is marked as signed, so its values must tell. */
static bool enum_is_signed(const struct btf_type *type)
{
	for (uint32_t i = 0; btf_is_enum(type) && i < btf_vlen(type); i++)
		if (btf_enum(type)[i].val < 0)
			return true;
	return btf_kflag(type);
}

static enum shape_kind kind_of(const struct btf *btf, const struct btf_type *type)
{
	if (btf_is_void(type))
		return SHAPE_VOID;
	if (btf_is_ptr(type))
		return has_name(btf, plain_type(btf, type->type), "char") ? SHAPE_C_STRING : SHAPE_POINTER;
	if (btf_is_any_enum(type))
		return enum_is_signed(type) ? SHAPE_SIGNED : SHAPE_UNSIGNED;
	if (!btf_is_int(type))
		return btf_is_composite(type) ? SHAPE_COMPOSITE : SHAPE_UNKNOWN;
	if (btf_int_encoding(type) & BTF_INT_BOOL)
		return SHAPE_BOOL;
	return btf_int_encoding(type) & BTF_INT_SIGNED ? SHAPE_SIGNED : SHAPE_UNSIGNED;
}

/* The kernel has no floating-point values, so each word of a structure counts as one integer. */
static struct shape shape_of(const struct btf *btf, uint32_t id)
{
	struct shape shape = { .kind = kind_of(btf, plain_type(btf, id)) };

	if (shape.kind == SHAPE_VOID || shape.kind == SHAPE_UNKNOWN)
		return shape;
	shape.size = (uint32_t)btf__resolve_size(btf, id);
	shape.alignment = (uint32_t)btf__align_of(btf, id);
	for (uint16_t offset = 0; offset < shape.size && offset < 16; offset += 8)
		shape.parts[shape.part_count++] = (struct shape_part){ offset, 8 };
	return shape;
}

static void prototype_read(const struct btf *btf, const struct btf_type *prototype,
			   struct signature *signature)
{
	*signature = (struct signature){ .result = shape_of(btf, prototype->type) };
	for (uint32_t i = 0; i < btf_vlen(prototype); i++) {
		const struct btf_param *given = &btf_params(prototype)[i];
		struct parameter *parameter = &signature->parameters[i];

		signature->has_more = !given->type || i == SIGNATURE_PARAMETERS_MAX;
		if (signature->has_more)
			return;
		if (snprintf(parameter->name, sizeof(parameter->name), "%s",
			     btf__name_by_offset(btf, given->name_off)) >= SIGNATURE_NAME_MAX)
			parameter->name[0] = '\0';
		parameter->shape = shape_of(btf, given->type);
		signature->count++;
	}
}

static bool function_take(void *context, const struct btf *btf, uint32_t first)
{
	const struct search *search = context;

	for (uint32_t id = first; id < btf__type_cnt(btf); id++) {
		const struct btf_type *type = btf__type_by_id(btf, id);

		if (btf_is_func(type) && has_name(btf, type, search->function)) {
			prototype_read(btf, btf__type_by_id(btf, type->type), search->signature);
			return true;
		}
	}
	return false;
}

int kernel_signature_read(const char *function, struct signature *signature)
{
	const char *colon = strchr(function, ':'); /* as in MODULE:FUNCTION */
	struct search search = { colon ? colon + 1 : function, signature };

	return btf_search(function_take, &search) ? 0 : -ENOENT;
}

#include "catalog/probe/values.h"

#include "elf/elf_open.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* How many arguments a function is taken to have where nothing says. */
#define ASSUMED_ARGUMENTS 6

#if defined(__aarch64__)
#define OWN_MACHINE MACHINE_ARM64
#else
#define OWN_MACHINE MACHINE_X86_64
#endif

/* False for a program that this machine cannot probe, such as one for 32-bit Arm. */
static bool convention_find(const struct probe_file *file, enum probe_language language,
			    struct convention *convention)
{
	Elf *elf;
	GElf_Ehdr header = { 0 };

	*convention = (struct convention){ OWN_MACHINE, CONVENTION_PLATFORM, 8 };
	if (file->fd < 0)
		return true;
	elf = elf_open(file->fd);
	gelf_getehdr(elf, &header);
	elf_end(elf);
	if (header.e_ident[EI_CLASS] == ELFCLASS32)
		convention->pointer_size = 4;
	if (language == LANGUAGE_GO || language == LANGUAGE_GO_STACK)
		convention->kind = language == LANGUAGE_GO ? CONVENTION_GO : CONVENTION_GO_STACK;
	if (OWN_MACHINE == MACHINE_ARM64)
		return header.e_machine == EM_AARCH64;
	if (header.e_machine == EM_386)
		convention->machine = MACHINE_I386;
	return header.e_machine == EM_386 || header.e_machine == EM_X86_64;
}

/* Rust promises no convention, except for a function that is exported under a plain name. */
static bool is_rust(const struct probe_sites *sites)
{
	const char *symbol = sites->function.symbol;

	return sites->language == LANGUAGE_RUST && (!strncmp(symbol, "_ZN", 3) || !strncmp(symbol, "_R", 2));
}

/* gcc gives these names to its copies of a function that take other arguments than the source says. */
static bool is_changed_copy(const struct probe_sites *sites)
{
	const char *symbol = sites->function.symbol;

	return sites->language == LANGUAGE_C && (strstr(symbol, ".isra") || strstr(symbol, ".constprop") ||
						 strstr(symbol, ".part") || strstr(symbol, ".cold"));
}

static int signature_find(const struct probe_file *file, const struct probe_function *function,
			  struct signature *signature)
{
	int result, debug_fd;

	if (file->fd < 0)
		return kernel_signature_read(function->symbol, signature);
	result = signature_read(file->fd, function->address, signature);
	if (result == -ENOENT && (debug_fd = probe_file_open_debug(file)) >= 0) {
		result = signature_read(debug_fd, function->address, signature);
		close(debug_fd);
	}
	return result;
}

/* The shape of what `item` says, or of a whole register if it is NULL. */
static struct shape shape_assume(const struct argument *item, unsigned int pointer_size, bool counts_strings)
{
	struct shape shape = { .kind = SHAPE_SIGNED, .size = item && item->size ? item->size : pointer_size };

	shape.alignment = shape.size;
	shape.parts[shape.part_count++] = (struct shape_part){ 0, (uint8_t)shape.size };
	if (item && item->type == ARGUMENT_STRING && counts_strings) {
		shape.kind = SHAPE_STRING;
		shape.parts[shape.part_count++] =
			(struct shape_part){ (uint16_t)shape.size, (uint8_t)shape.size };
		shape.size *= 2;
	}
	return shape;
}

/* Continues the signature with the arguments that --args lists, or else with whole registers. */
static void signature_assume(struct signature *signature, const struct argument_list *list,
			     unsigned int pointer_size, bool counts_strings)
{
	while (signature->count < (list->count ?: ASSUMED_ARGUMENTS)) {
		const struct argument *item = list->count ? &list->items[signature->count] : NULL;

		signature->parameters[signature->count++] =
			(struct parameter){ .shape = shape_assume(item, pointer_size, counts_strings) };
	}
}

static void values_place(const struct convention *convention, const struct signature *signature,
			 bool on_return, unsigned int declared, struct values *values)
{
	struct place places[SIGNATURE_PARAMETERS_MAX], result;

	convention_place(convention, signature, places, &result);
	if (on_return) {
		values->items[0] = (struct value){ "ret", signature->result.kind, signature->result.size,
						   !declared, result };
		values->count = signature->result.kind != SHAPE_VOID;
		return;
	}
	for (unsigned int i = 0; i < signature->count; i++) {
		const struct parameter *parameter = &signature->parameters[i];
		struct value *value = &values->items[values->count++];

		*value = (struct value){ "", parameter->shape.kind, parameter->shape.size, i >= declared,
					 places[i] };
		memcpy(value->name, parameter->name, sizeof(value->name));
	}
}

static int auto_fail(const struct probe_request *request, int code, struct error *error)
{
	const char *cause =
		"there is no debug information for the function (compile it with -g, or install its "
		"debug package)";

	if (request->kind == PROBE_KERNEL)
		cause = "the kernel's BTF does not describe the function";
	else if (code == -EBADMSG)
		cause = "the function's debug information is damaged";
	else if (code == -EFBIG)
		cause = "the file's debug information is too large to read";
	return argument_list_fail(request, error, "%s; list the names and types instead, as in %s", cause,
				  request->on_return ? "'ret:s32'" : "'path:str,_,size:u32'");
}

static int function_values_find(const struct probe_request *request, const struct probe_file *file,
				const struct probe_sites *sites, const struct argument_list *list,
				const struct convention *convention, struct values *values,
				struct error *error)
{
	const bool is_irregular = is_rust(sites) || is_changed_copy(sites);
	const bool counts_strings = convention->kind != CONVENTION_PLATFORM || is_rust(sites);
	struct signature signature;
	/* DWARF rarely places the arguments of an unoptimized Rust function, so there the user's list counts.
	 */
	int code = request->ignores_debug_info || (is_rust(sites) && list->count)
			   ? -ENOENT
			   : signature_find(file, &sites->function, &signature);
	unsigned int declared = 0;

	if (code < 0 && list->is_auto)
		return auto_fail(request, code, error);
	if (code < 0 && !list->count && (is_irregular || convention->kind == CONVENTION_GO_STACK))
		return 0;
	if (code < 0) {
		signature = (struct signature){ .has_more = true };
		signature.result = shape_assume(request->on_return && list->count ? list->items : NULL,
						convention->pointer_size, counts_strings);
	} else {
		signature.is_irregular |= is_irregular;
		declared = request->on_return ? 1 : signature.count;
	}
	if (signature.has_more && !request->on_return && (code < 0 || list->count))
		signature_assume(&signature, list, convention->pointer_size, counts_strings);
	values_place(convention, &signature, request->on_return, declared, values);
	for (unsigned int i = 0; i < values->count && !list->is_auto; i++)
		if (values->items[i].place.follows_gap)
			values->items[i].place.obstacle =
				"behind a parameter that the debug information leaves out, so only --args auto finds it";
	/* gcc also drops the result of such a copy if no caller uses it. */
	if (request->on_return && !list->count && strstr(sites->function.symbol, ".isra"))
		values->count = 0;
	return 0;
}

/* The kernel fetches a field with one width at all sites, and a constant suits any. */
static void operand_merge(struct value *value, const struct probe_operand *operand)
{
	if (operand->obstacle[0])
		value->place.obstacle = operand->obstacle;
	if (operand->obstacle[0] || (operand->source.base == FETCH_CONSTANT && !operand->source.loads))
		return;
	if (operand->source.base != FETCH_REGISTER || operand->source.loads)
		value->place.words[0] = operand->source;
	value->sizes_differ |= value->is_variable && value->size != operand->size;
	if (!value->is_variable || operand->size < value->size) {
		value->kind = operand->is_signed ? SHAPE_SIGNED : SHAPE_UNSIGNED;
		value->size = operand->size;
	}
	value->is_variable = true;
}

static void operands_find(const struct probe_sites *sites, struct values *values)
{
	values->count = PROBE_OPERANDS_MAX;
	for (size_t i = 0; i < sites->count; i++)
		values->count = MIN(values->count, (unsigned int)sites->sites[i].operand_count);
	for (unsigned int n = 0; n < values->count; n++) {
		struct value *value = &values->items[n];

		for (size_t i = 0; i < sites->count; i++) {
			const struct probe_operand *operand = &sites->sites[i].operands[n];

			if (operand->size > value->size) {
				value->kind = operand->is_signed ? SHAPE_SIGNED : SHAPE_UNSIGNED;
				value->size = operand->size;
			}
		}
		for (size_t i = 0; i < sites->count; i++)
			operand_merge(value, &sites->sites[i].operands[n]);
	}
}

int values_find(const struct probe_request *request, const struct probe_file *file,
		const struct probe_sites *sites, const struct argument_list *list, struct values *values,
		struct error *error)
{
	struct convention convention;
	bool is_known = convention_find(file, sites->language, &convention);

	*values = (struct values){ .pointer_size = convention.pointer_size };
	if (sites->position == POSITION_STATIC) {
		operands_find(sites, values);
		return 0;
	}
	if (is_known && sites->position != POSITION_INSIDE)
		return function_values_find(request, file, sites, list, &convention, values, error);
	if (!request->args)
		return 0;
	return argument_list_fail(request, error, "%s",
				  is_known ? "the probe lies inside a function, where its arguments may have "
					     "moved; probe the function by its name"
					   : "the file's calling convention is not known; leave out --args");
}

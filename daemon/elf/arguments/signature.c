/* Finds a function in DWARF, and reads its parameters. */
#include "elf/arguments/signature_internal.h"

#include "base/clock.h"
#include "elf/debug_info.h"

#include <dwarf.h>
#include <errno.h>
#include <libiberty/demangle.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* libdw keeps a kilobyte or two for each unit. */
#define UNITS_MAX 100000
#define CPU_SECONDS_MAX 3
#define MANGLED_MAX 1024

/* Takes the result of a libdw call that gives 0 for an entry, 1 for none and -1 for damage. */
static bool step(struct die_walk *walk, int result)
{
	if (!walk->status && result < 0)
		walk->status = -EBADMSG;
	if (!walk->status && ++walk->steps % 16 == 0 && clock_read(CLOCK_THREAD_CPUTIME_ID) > walk->deadline)
		walk->status = -EFBIG;
	return !walk->status && !result;
}

bool die_first(struct die_walk *walk, Dwarf_Die *parent, Dwarf_Die *child)
{
	return step(walk, dwarf_child(parent, child));
}

bool die_next(struct die_walk *walk, Dwarf_Die *child)
{
	return step(walk, dwarf_siblingof(child, child));
}

bool die_follow(Dwarf_Die *die, unsigned int attribute, Dwarf_Die *target)
{
	Dwarf_Attribute found;
	Dwarf_Die followed;

	if (!dwarf_formref_die(dwarf_attr_integrate(die, attribute, &found), &followed))
		return false;
	*target = followed;
	return true;
}

uint64_t die_number(Dwarf_Die *die, unsigned int attribute)
{
	Dwarf_Attribute found;
	Dwarf_Word number;
	bool flag;

	if (!dwarf_attr_integrate(die, attribute, &found))
		return 0;
	if (dwarf_formflag(&found, &flag) == 0)
		return flag;
	return dwarf_formudata(&found, &number) == 0 ? number : 0;
}

/* A function in several pieces lists first the one that is called. */
static bool function_begins_at(Dwarf_Die *function, uint64_t address)
{
	Dwarf_Addr base, start, end;

	return dwarf_ranges(function, 0, &base, &start, &end) > 0 && start == address;
}

static bool function_find(struct die_walk *walk, Dwarf_Die *scope, uint64_t address, int depth,
			  Dwarf_Die *found)
{
	Dwarf_Die child;

	for (bool more = depth < NESTING_MAX && die_first(walk, scope, &child); more;
	     more = die_next(walk, &child)) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_subprogram && function_begins_at(&child, address)) {
			*found = child;
			return true;
		}
		if ((tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_subprogram ||
		     tag == DW_TAG_lexical_block || tag == DW_TAG_structure_type ||
		     tag == DW_TAG_class_type) &&
		    function_find(walk, &child, address, depth + 1, found))
			return true;
	}
	return false;
}

static void whereabouts_read(Dwarf_Die *function, Dwarf_Die *die, uint64_t address,
			     struct parameter *parameter)
{
	Dwarf_Attribute attribute;
	Dwarf_Block block;
	Dwarf_Op *steps;
	size_t count;

	if (!dwarf_attr(die, DW_AT_location, &attribute) ||
	    dwarf_getlocation_addr(&attribute, address, &steps, &count, 1) != 1 || !count)
		return;
	parameter->is_exact = dwarf_formblock(&attribute, &block) != 0;
	if (count == 1 && steps[0].atom == DW_OP_fbreg && steps[0].number < INT32_MAX) {
		parameter->stack_offset = (uint32_t)steps[0].number;
		if (dwarf_attr(function, DW_AT_frame_base, &attribute) &&
		    dwarf_getlocation(&attribute, &steps, &count) == 0 && count == 1 &&
		    steps[0].atom == DW_OP_call_frame_cfa)
			parameter->where = WHERE_STACK;
		return;
	}
	/* A value in several registers has a DW_OP_piece behind each. */
	for (size_t i = 0; i < count && i < 4; i += 2) {
		if (steps[i].atom < DW_OP_reg0 || steps[i].atom > DW_OP_reg31 ||
		    (i + 1 < count && steps[i + 1].atom != DW_OP_piece))
			return;
		parameter->where = WHERE_REGISTER;
		parameter->registers[parameter->register_count++] = (uint8_t)(steps[i].atom - DW_OP_reg0);
	}
}

struct function_reader {
	struct die_walk *walk;
	Dwarf_Die *function;
	uint64_t address;
	bool has_origin; /* the parameters are read from the function's abstract origin */
	struct signature *signature;
	unsigned int written; /* the parameters so far that the compiler did not add */
	bool is_optimized;
};

/* Finds the child of `scope` that stands for the abstract parameter `origin`. */
static bool instance_find(struct die_walk *walk, Dwarf_Die *scope, Dwarf_Die *origin, bool in_pack,
			  Dwarf_Die *found)
{
	Dwarf_Die child, target;

	for (bool more = die_first(walk, scope, &child); more; more = die_next(walk, &child)) {
		*found = child;
		if (die_follow(&child, DW_AT_abstract_origin, &target) && target.addr == origin->addr)
			return true;
		if (!in_pack && dwarf_tag(&child) == DW_TAG_GNU_formal_parameter_pack &&
		    instance_find(walk, &child, origin, true, found))
			return true;
	}
	return false;
}

static void parameter_add(struct function_reader *self, Dwarf_Die *die)
{
	struct signature *signature = self->signature;
	const char *name = die_text(die, DW_AT_name) ?: "";
	struct parameter *parameter;
	Dwarf_Die instance = *die;
	bool has_instance =
		!self->has_origin || instance_find(self->walk, self->function, die, false, &instance);

	/* gcc declares a constructor with hidden parameters that most of its variants lack. */
	if (!has_instance && die_number(die, DW_AT_artificial) && !strncmp(name, "__", 2))
		return;
	/* Go lists its results as parameters. */
	if (self->walk->is_go && die_number(die, DW_AT_variable_parameter)) {
		if (signature->result.kind == SHAPE_VOID)
			shape_read(self->walk, die, &signature->result);
		return;
	}
	self->written += !die_number(die, DW_AT_artificial);
	if (signature->count == SIGNATURE_PARAMETERS_MAX) {
		signature->has_more = true;
		return;
	}
	parameter = &signature->parameters[signature->count++];
	if (strlen(name) < sizeof(parameter->name))
		memcpy(parameter->name, name, strlen(name));
	shape_read(self->walk, die, &parameter->shape);
	if (has_instance)
		whereabouts_read(self->function, &instance, self->address, parameter);
	self->is_optimized |=
		!has_instance || !dwarf_hasattr(&instance, DW_AT_location) || parameter->is_exact;
}

static void parameters_add(struct function_reader *self, Dwarf_Die *scope, bool in_pack)
{
	Dwarf_Die child;

	for (bool more = die_first(self->walk, scope, &child); more; more = die_next(self->walk, &child)) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_formal_parameter)
			parameter_add(self, &child);
		else if (tag == DW_TAG_GNU_formal_parameter_pack && !in_pack)
			parameters_add(self, &child, true);
		else if (tag == DW_TAG_unspecified_parameters)
			self->signature->has_more = true;
	}
}

/* How many parameters a C++ function has at least, by its mangled name. A "..." counts as one. */
static unsigned int mangled_parameter_count(Dwarf_Die *function)
{
	const char *name = die_text(function, DW_AT_linkage_name);
	const struct demangle_component *node = NULL;
	unsigned int count = 0;
	void *memory = NULL;

	/* The demangler recurses as deeply as a name is long. */
	if (name && strlen(name) <= MANGLED_MAX)
		node = cplus_demangle_v3_components(name, DMGL_PARAMS, &memory);
	while (node && (node->type == DEMANGLE_COMPONENT_TYPED_NAME ||
			node->type == DEMANGLE_COMPONENT_FUNCTION_TYPE))
		node = node->u.s_binary.right;
	for (; node && node->type == DEMANGLE_COMPONENT_ARGLIST; node = node->u.s_binary.right)
		count += node->u.s_binary.left &&
			 node->u.s_binary.left->type != DEMANGLE_COMPONENT_PACK_EXPANSION;
	free(memory);
	return count;
}

static int function_read(struct die_walk *walk, Dwarf_Die *function, uint64_t address,
			 struct signature *signature)
{
	struct function_reader reader = { walk, function, address, .signature = signature };
	uint64_t calling = die_number(function, DW_AT_calling_convention);
	Dwarf_Die declaration = *function;

	*signature = (struct signature){ .is_irregular = calling && calling != DW_CC_normal };
	shape_read(walk, function, &signature->result);
	/* Where a function is inlined too, gcc may list the parameters of its own code in any order. Go lists
	 * them in order, and only there in full. */
	reader.has_origin = !walk->is_go && die_follow(function, DW_AT_abstract_origin, &declaration);
	parameters_add(&reader, &declaration, false);
	if (walk->status)
		return walk->status;
	/* Without optimization, clang leaves out an unused parameter that is passed by its address. */
	if (reader.written + signature->has_more < mangled_parameter_count(function))
		return -ENOENT;
	/* clang drops the unused and the constant parameters of a static function, and keeps its name. */
	signature->is_irregular |=
		reader.is_optimized && !walk->is_go && !die_number(function, DW_AT_external);
	/* The assembler and -g1 name functions and say no more of them. */
	if (!signature->count && signature->result.kind == SHAPE_VOID &&
	    !die_number(function, DW_AT_prototyped))
		return -ENOENT;
	return 0;
}

struct wanted {
	uint64_t address;
	struct signature *signature;
};

static int units_search(Dwarf *dwarf, void *context)
{
	const struct wanted *wanted = context;
	uint64_t address = wanted->address;
	struct die_walk walk = { .deadline = clock_read(CLOCK_THREAD_CPUTIME_ID) +
					     CPU_SECONDS_MAX * NS_PER_SECOND };
	Dwarf_CU *unit = NULL;
	Dwarf_Die top, function;

	/* .debug_aranges would be quicker, but clang and Go write none. */
	for (int count = 0; step(&walk, dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &top, NULL));
	     count++) {
		if (count == UNITS_MAX)
			return -EFBIG;
		if (!top.addr || dwarf_haspc(&top, address) <= 0 ||
		    dwarf_srclang(&top) == DW_LANG_Mips_Assembler)
			continue;
		walk.is_go = dwarf_srclang(&top) == DW_LANG_Go;
		if (function_find(&walk, &top, address, 0, &function))
			return function_read(&walk, &function, address, wanted->signature);
	}
	return walk.status ?: -ENOENT;
}

int signature_read(int fd, uint64_t address, struct signature *signature)
{
	return debug_info_read(fd, units_search, &(struct wanted){ address, signature });
}

#include "analyze/operand.h"

#include "decode/kernel_address.h"
#include "proto/util/hash.h"
#include "stream/encode/digits.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static inline bool field_number(const struct operand *operand, const struct moment *moment,
				__int128_t *number)
{
	const struct field *field = operand->fields[moment->event->index].layout;
	uint64_t value;

	if (!field)
		return false;
	if (field_is_integer(field) && !field->is_present &&
	    field->info.offset + field->width <= moment->raw.size)
		value = field_load(field, moment->raw.data + field->info.offset);
	else if (operand->source == OPERAND_ELEMENT
			 ? !field_read_element(field, moment->raw, operand->element, &value)
			 : !field_read_integer(field, moment->raw, &value))
		return false;
	*number = field->is_signed ? (__int128_t)(int64_t)value : (__int128_t)value;
	return true;
}

bool operand_number(const struct operand *operand, const struct facts *facts, __int128_t *number)
{
	const struct moment *moment = operand->of_start ? facts->start : facts->end;

	switch (operand->source) {
	case OPERAND_LITERAL:
		*number = operand->number;
		return true;
	case OPERAND_FIELD:
	case OPERAND_ELEMENT:
	case OPERAND_NAME:
		return field_number(operand, moment, number);
	case OPERAND_DURATION:
		*number = facts->end->time - facts->start->time;
		return true;
	case OPERAND_PID:
		*number = moment->pid;
		return moment->pid >= 0;
	case OPERAND_TID:
		*number = moment->tid;
		return moment->tid >= 0;
	case OPERAND_CPU:
		*number = moment->cpu;
		return moment->cpu >= 0;
	case OPERAND_PERIOD:
		*number = moment->period;
		return true;
	default:
		return false;
	}
}

static const struct cgroup *cgroup_of(const struct operand *operand, const struct facts *facts)
{
	if (operand->of_spelled_task)
		return facts->task_cgroup;
	return (operand->of_start ? facts->start : facts->end)->cgroup;
}

bool operand_fingerprint(const struct operand *operand, const struct facts *facts, uint64_t *print)
{
	const struct moment *moment = operand->of_start ? facts->start : facts->end;
	const struct field *field;
	__int128_t number = 0;
	bool known = true;

	switch (operand->source) {
	case OPERAND_FIELD:
	case OPERAND_NAME:
		field = operand->fields[moment->event->index].layout;
		if (!field_number(operand, moment, &number) ||
		    (operand->source == OPERAND_NAME && field->name_needs_others))
			return false;
		break;
	case OPERAND_ELEMENT:
		if (operand->is_text)
			return false;
		known = field_number(operand, moment, &number);
		break;
	case OPERAND_COMM:
		known = moment->task;
		number = known ? moment->task->serial : 0;
		break;
	case OPERAND_CGROUP:
	case OPERAND_UNIT:
	case OPERAND_CONTAINER:
		known = cgroup_of(operand, facts);
		number = known ? cgroup_of(operand, facts)->serial : 0;
		break;
	default:
		known = operand_number(operand, facts, &number);
	}
	*print = hash_word(hash_word(*print, (moment->event->index * 2ULL + moment->narrow) * 2 + known),
			   (uint64_t)number);
	return true;
}

bool operand_is_withheld(const struct operand *operand, const struct facts *facts)
{
	const struct moment *moment = operand->of_start ? facts->start : facts->end;
	const struct field *field = operand->guarded ? operand->fields[moment->event->index].layout : NULL;

	return field && field_is_withheld(field, moment->raw);
}

static bool text_set(struct bytes *text, const char *string)
{
	if (!string)
		return false;
	*text = (struct bytes){ (const unsigned char *)string, strlen(string) };
	return true;
}

static bool number_text(const struct operand *operand, const struct facts *facts, char *scratch,
			struct bytes *text)
{
	__int128_t number;
	char *end;

	if (!operand_number(operand, facts, &number) || operand_is_withheld(operand, facts))
		return false;
	if ((operand->source == OPERAND_FIELD || operand->source == OPERAND_NAME) &&
	    operand->fields[(operand->of_start ? facts->start : facts->end)->event->index].layout->form ==
		    FORM_POINTER) {
		snprintf(scratch, PLAN_TEXT_MAX, "0x%" PRIx64, (uint64_t)number);
		return text_set(text, scratch);
	}
	*scratch = '-';
	end = digits_bare(scratch + (number < 0), (uint64_t)(number < 0 ? -number : number));
	*text = (struct bytes){ (const unsigned char *)scratch, (size_t)(end - scratch) };
	return true;
}

bool operand_text(const struct operand *operand, const struct facts *facts, char scratch[PLAN_TEXT_MAX],
		  struct bytes *text)
{
	const struct moment *moment = operand->of_start ? facts->start : facts->end;
	const struct cgroup *cgroup = cgroup_of(operand, facts);
	const struct operand_field *field;

	if (!operand->is_text)
		return number_text(operand, facts, scratch, text);
	switch (operand->source) {
	case OPERAND_LITERAL:
		*text = (struct bytes){ (const unsigned char *)operand->text, operand->text_max };
		return true;
	case OPERAND_FIELD:
	case OPERAND_NAME:
		field = &operand->fields[moment->event->index];
		if (!field->layout)
			return false;
		if (operand->source == OPERAND_NAME && field->layout->info.named &&
		    plan_read_name(moment->event->plan, field->index, moment->raw, moment->narrow, scratch,
				   text))
			return true;
		if (field_is_number(field->layout))
			return number_text(operand, facts, scratch, text);
		return !operand_is_withheld(operand, facts) &&
		       field_read_string(field->layout, moment->raw,
					 &(struct text){ scratch, scratch, scratch + PLAN_TEXT_MAX }, text);
	case OPERAND_ELEMENT:
		field = &operand->fields[moment->event->index];
		return field->layout && field_read_word(field->layout, moment->raw, operand->element, text);
	case OPERAND_EVENT:
		return text_set(text, moment->event->name);
	case OPERAND_COMM:
		return moment->task && text_set(text, moment->task->comm);
	case OPERAND_CGROUP:
		return cgroup && text_set(text, cgroup->path);
	case OPERAND_UNIT:
		return cgroup && text_set(text, cgroup->unit);
	case OPERAND_CONTAINER:
		return cgroup && text_set(text, cgroup->container);
	default:
		return false;
	}
}

#include "client/lib/read/times.h"

#include "proto/util/json_get.h"
#include "proto/util/moment.h"

bool time_parse(struct text text, int64_t *time)
{
	struct moment_text copy;
	struct error error;

	if (!text.size || text.size >= sizeof(copy.text) || text.at[0] < '0' || text.at[0] > '9')
		return false;
	*(char *)mempcpy(copy.text, text.at, text.size) = '\0';
	return moment_parse_portable(copy.text, 0, time, &error) == 0;
}

bool member_time(struct json_object *object, const char *key, int64_t *time)
{
	return time_parse(text_of(member_string(object, key)), time);
}

bool time_read(struct time_reader *reader, struct text text, int64_t *time)
{
	int64_t fraction = 0;

	if (text.size != SECOND_TEXT_SIZE + 11 || text.at[SECOND_TEXT_SIZE] != '.' ||
	    text.at[text.size - 1] != 'Z')
		return time_parse(text, time);
	if (!reader->second_text[0] || memcmp(text.at, reader->second_text, SECOND_TEXT_SIZE) != 0) {
		*(char *)mempcpy(reader->second_text, text.at, SECOND_TEXT_SIZE) = 'Z';
		if (!time_parse((struct text){ reader->second_text, SECOND_TEXT_SIZE + 1 },
				&reader->second)) {
			reader->second_text[0] = '\0';
			return false;
		}
	}
	for (size_t i = SECOND_TEXT_SIZE + 1; i < text.size - 1; i++) {
		if (text.at[i] < '0' || text.at[i] > '9')
			return false;
		fraction = fraction * 10 + (text.at[i] - '0');
	}
	if (reader->second > INT64_MAX - fraction)
		return false;
	*time = reader->second + fraction;
	return true;
}

#include "analyze/compile/json_path.h"

#include <json.h>
#include <stdio.h>
#include <string.h>

#define NAME_BYTES_MAX 100

struct json_path json_path_member(const struct json_path *object, const char *key)
{
	struct json_path member = { .error = object->error };

	json_object_object_get_ex(object->json, key, &member.json);
	snprintf(member.path, sizeof(member.path), "%.120s%s%.64s", object->path, object->path[0] ? "." : "",
		 key);
	return member;
}

size_t json_path_count(const struct json_path *list)
{
	if (json_object_is_type(list->json, json_type_array))
		return json_object_array_length(list->json);
	return list->json ? 1 : 0;
}

struct json_path json_path_item(const struct json_path *list, size_t index)
{
	struct json_path item = *list;

	if (json_object_is_type(list->json, json_type_array)) {
		item.json = json_object_array_get_idx(list->json, index);
		snprintf(item.path, sizeof(item.path), "%.160s[%zu]", list->path, index);
	}
	return item;
}

void json_path_list_word(const struct json_path *place, size_t index, const char *word)
{
	char *message = place->error->message;
	size_t used = strlen(message);

	snprintf(message + used, ERROR_MESSAGE_MAX - used, "%s %s", index ? "," : "", word);
}

int json_path_object(const struct json_path *place, const char *const *keys, size_t required)
{
	if (value_check_keys(JSON_PATH_SOURCE(place), keys) < 0)
		return -1;
	for (size_t i = 0; i < required; i++)
		if (value_require(JSON_PATH_SOURCE(place), keys[i]) < 0)
			return -1;
	return 0;
}

int json_path_string(const struct json_path *place, const char **text)
{
	if (!json_object_is_type(place->json, json_type_string))
		return json_path_fail(place, "must be a string");
	*text = json_object_get_string(place->json);
	return 0;
}

int json_path_check_name(const struct json_path *place, const char *name, bool dashed)
{
	static const char allowed[] = "-._0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

	if (strchr("-.0123456789", name[0]) || name[strspn(name, dashed ? allowed : allowed + 2)] ||
	    strlen(name) > NAME_BYTES_MAX)
		return json_path_fail(
			place,
			"\"%.200s\" is not a valid name; use up to %d letters, digits%s and \"_\", and begin with a letter",
			name, NAME_BYTES_MAX, dashed ? ", \"-\", \".\"" : "");
	return 0;
}

int json_path_name(const struct json_path *object, bool dashed, const char **name)
{
	struct json_path place = json_path_member(object, "name");

	*name = "";
	return json_path_string(&place, name) < 0 ? -1 : json_path_check_name(&place, *name, dashed);
}

#include "server/past/start.h"

#include "proto/util/json_get.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static int header_note(struct start_search *search, int fd, uint64_t size)
{
	struct json_object *header, *events;
	int result = file_header(fd, size, &header);

	events = member(header, "events");
	for (size_t i = 0; i < array_length(events); i++)
		json_object_object_add(search->events,
				       json_object_get_string(json_object_array_get_idx(events, i)) ?: "",
				       NULL);
	if (search->header)
		json_object_put(header);
	else
		search->header = header;
	return result;
}

static int file_note(struct start_search *search, int fd, uint64_t number, uint64_t size)
{
	struct file_survey survey = { number };
	int result = file_survey(fd, size, &survey);
	bool is_new = survey.id != search->newest.id;

	if (result < 0 || !survey.id)
		return result;
	if (is_new)
		search->newest_first = number;
	search->newest = survey;
	if (search->next_file && number >= search->next_file && !search->next_id)
		search->next_id = survey.id;
	if (!search->number &&
	    (search->id ? survey.id == search->id
			: !search->newest_only && survey.latest >= search->selection->since)) {
		search->id = survey.id;
		search->number = search->newest_first;
		is_new = true;
	}
	if (survey.id == search->id)
		search->tail = survey;
	return search->number && is_new ? header_note(search, fd, size) : 0;
}

int start_search_run(struct start_search *search)
{
	struct history_file_name *names;
	size_t count;
	int folder_fd = reach_list(&search->reach, &names, &count), result = 0;

	search->events = json_object_new_object();
	if (folder_fd < 0)
		return folder_fd == -ENOENT ? 0 : folder_fd;
	for (size_t i = 0; i < count && result == 0; i++) {
		uint64_t size;
		int fd = file_open(folder_fd, &names[i], &size);

		if (fd == -EMFILE || fd == -ENFILE)
			result = fd;
		if (fd < 0)
			continue;
		result = file_note(search, fd, names[i].number, size);
		close(fd);
	}
	close(folder_fd);
	free(names);
	return result;
}

/* A sample names its cgroup by an id that is never used again, so a path, once learned, stays right. Where
 * the perf_event controller is on cgroup v1, that id says nothing about units; there, and where samples have
 * no id, each task's cgroup is followed through /proc and forks, and keyed by a hash of its path. */
#include "enrich/cgroups.h"

#include "base/clock.h"
#include "durable/durable.h"
#include "host/cgroup_index.h"
#include "host/cgroup_tree.h"
#include "host/cpus.h"
#include "proto/util/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROOT_ID 1
#define SET_BITS 13
#define WAYS 4
#define PATH_BYTES (2U << 20)
#define CACHE_BITS 10
#define MEMBERS 16384U
#define MEMBER_RECHECK (NS_PER_SECOND / 10)
#define MISS_RETRY (NS_PER_SECOND / 100)

struct slot {
	uint64_t id, position;
};

/* A task, where cgroups are followed by task. */
struct member {
	uint64_t id;	  /* of its cgroup, or 0 */
	uint64_t checked; /* the time of the sample for which /proc was last asked */
	int32_t tid;
	bool exited;
};

/* `paths` is a ring buffer, so new paths overwrite the oldest. An empty path marks a cgroup that was removed
 * before its path could be read. */
struct table {
	uint64_t head;
	struct slot slots[1U << SET_BITS][WAYS];
	struct member members[MEMBERS];
	char paths[PATH_BYTES];
};

DURABLE_LAYOUT(DURABLE_CGROUPS, struct table);

struct cached {
	uint64_t id;
	struct cgroup *cgroup; /* one allocation with its strings, or NULL */
};

struct cgroups {
	struct durable *durable;
	struct table *table;
	bool live, by_task, global_tids;
	struct cgroup_tree tree;
	struct cgroup_index *index;
	uint64_t missed_id, missed_at;
	struct cached cache[1U << CACHE_BITS];
	struct cgroup *evicted[CGROUPS_HELD]; /* the latest, which a caller may still hold */
	size_t evictions;
};

size_t cgroups_durable_size(void)
{
	return sizeof(struct table);
}

int cgroups_new(struct durable *durable, bool live, struct cgroups **cgroups)
{
	struct table *table = durable_part(durable, DURABLE_CGROUPS, sizeof(*table));
	struct cgroups *self = table ? calloc(1, sizeof(*self)) : NULL;

	if (!self)
		return -ENOMEM;
	self->durable = durable;
	self->table = table;
	self->live = live;
	self->global_tids = live && host_has_global_tids();
	if (live)
		cgroup_tree_find(&self->tree);
	self->by_task = live && (self->tree.perf_on_v1 || !self->tree.perf);
	if (live && !self->by_task) {
		self->index = cgroup_index_new(self->tree.perf);
		if (!self->index) {
			free(self);
			return -ENOMEM;
		}
	}
	*cgroups = self;
	return 0;
}

void cgroups_free(struct cgroups *cgroups)
{
	if (!cgroups)
		return;
	for (size_t i = 0; i < 1U << CACHE_BITS; i++)
		free(cgroups->cache[i].cgroup);
	for (size_t i = 0; i < CGROUPS_HELD; i++)
		free(cgroups->evicted[i]);
	cgroup_index_free(cgroups->index);
	free(cgroups);
}

static const char *path_find(const struct table *table, uint64_t id)
{
	const struct slot *set = table->slots[hash_index(id, SET_BITS)];

	for (int way = 0; way < WAYS; way++)
		if (set[way].id == id && table->head - set[way].position <= PATH_BYTES)
			return table->paths + set[way].position % PATH_BYTES;
	return NULL;
}

static void path_store(struct cgroups *cgroups, uint64_t id, const char *path)
{
	struct table *table = cgroups->table;
	struct slot *set = table->slots[hash_index(id, SET_BITS)], *slot = set;
	struct cached *cached = &cgroups->cache[hash_index(id, CACHE_BITS)];
	const char *known = path_find(table, id);
	size_t size = strlen(path) + 1;
	uint64_t position = table->head;

	if (!id || size > PATH_MAX || (known && !strcmp(known, path)))
		return;
	for (int way = 1; way < WAYS && slot->id != id; way++)
		if (set[way].id == id || (slot->id && (!set[way].id || set[way].position < slot->position)))
			slot = &set[way];
	if (position % PATH_BYTES + size > PATH_BYTES)
		position += PATH_BYTES - position % PATH_BYTES;
	durable_touch(cgroups->durable, &table->head, sizeof(table->head));
	durable_touch(cgroups->durable, slot, sizeof(*slot));
	durable_touch(cgroups->durable, table->paths + position % PATH_BYTES, size);
	memcpy(table->paths + position % PATH_BYTES, path, size);
	*slot = (struct slot){ id, position };
	table->head = position + size;
	if (cached->id == id)
		cached->id = 0;
}

void cgroups_add(struct cgroups *cgroups, uint64_t id, const char *path)
{
	if (!cgroups->by_task)
		path_store(cgroups, id, path);
}

/* The task may have moved since its sample, so what /proc says counts only if it has the sample's id. */
static bool path_learn_from_task(struct cgroups *cgroups, const struct sample *sample)
{
	char path[PATH_MAX];
	struct stat status;
	bool same;
	int fd;

	if (sample->tid <= 0 || !cgroup_tree_read_task(sample->pid, sample->tid, path))
		return false;
	fd = cgroup_tree_open(cgroups->tree.perf, path);
	if (fd < 0)
		return false;
	same = !fstat(fd, &status) && status.st_ino == sample->cgroup;
	close(fd);
	if (same)
		path_store(cgroups, sample->cgroup, path);
	return same;
}

static void path_learn(struct cgroups *cgroups, const struct sample *sample)
{
	uint64_t id = sample->cgroup;
	const char *path = cgroup_index_find(cgroups->index, id);

	if (!path) {
		if (id == cgroups->missed_id && clock_now() - cgroups->missed_at < MISS_RETRY)
			return;
		if (path_learn_from_task(cgroups, sample))
			return;
		cgroups->missed_id = id;
		cgroups->missed_at = clock_now();
		if (!cgroup_index_refresh(cgroups->index))
			return;
		path = cgroup_index_find(cgroups->index, id);
	}
	path_store(cgroups, id, path ? path : "");
}

static struct cgroup *cgroup_new(uint64_t id, const char *path)
{
	char unit[CGROUP_NAME_BYTES], container[CGROUP_NAME_BYTES], *at;
	size_t unit_size = cgroup_path_unit(path, unit) ? strlen(unit) + 1 : 0;
	size_t container_size = cgroup_path_container(path, container) ? strlen(container) + 1 : 0;
	struct cgroup *cgroup = malloc(sizeof(*cgroup) + unit_size + container_size + strlen(path) + 1);

	if (!cgroup)
		return NULL;
	at = (char *)(cgroup + 1);
	cgroup->serial = id;
	cgroup->unit = unit_size ? memcpy(at, unit, unit_size) : NULL;
	cgroup->container = container_size ? memcpy(at + unit_size, container, container_size) : NULL;
	cgroup->path = memcpy(at + unit_size + container_size, path, strlen(path) + 1);
	return cgroup;
}

/* `sample` is NULL where `id` is a hash, which this host knows nothing about. */
static __attribute__((noinline)) const struct cgroup *cache_fill(struct cgroups *cgroups, uint64_t id,
								 const struct sample *sample)
{
	struct cached *cached = &cgroups->cache[hash_index(id, CACHE_BITS)];
	const char *path = path_find(cgroups->table, id);

	if (!path && sample && cgroups->index) {
		path_learn(cgroups, sample);
		path = path_find(cgroups->table, id);
	}
	if (!path)
		return NULL;
	free(cgroups->evicted[++cgroups->evictions % CGROUPS_HELD]);
	cgroups->evicted[cgroups->evictions % CGROUPS_HELD] = cached->cgroup;
	*cached = (struct cached){ id, path[0] && path[1] ? cgroup_new(id, path) : NULL };
	return cached->cgroup;
}

static const struct cgroup *cache_find(struct cgroups *cgroups, uint64_t id, const struct sample *sample)
{
	const struct cached *cached = &cgroups->cache[hash_index(id, CACHE_BITS)];

	if (id <= ROOT_ID)
		return NULL;
	return cached->id == id ? cached->cgroup : cache_fill(cgroups, id, sample);
}

static struct member *member_slot(struct cgroups *cgroups, int32_t tid)
{
	return &cgroups->table->members[(uint32_t)tid % MEMBERS];
}

static void member_set(struct cgroups *cgroups, struct member member)
{
	struct member *slot = member_slot(cgroups, member.tid);

	durable_touch(cgroups->durable, slot, sizeof(*slot));
	*slot = member;
}

static uint64_t member_find(struct cgroups *cgroups, int32_t pid, int32_t tid, uint64_t ts)
{
	struct member member = *member_slot(cgroups, tid);
	char path[PATH_MAX];

	if (tid <= 0)
		return 0;
	if (member.tid != tid)
		member = (struct member){ .tid = tid };
	if (member.exited || (member.checked && ts < member.checked + MEMBER_RECHECK))
		return member.id;
	member.checked = ts;
	/* cgroup v1 shows a task that is exiting as being in the root, which says nothing of where it ran. */
	if (cgroup_tree_read_task(pid, tid, path) && path[1]) {
		member.id = hash_bytes(0, path, strlen(path)) | 1ULL << 63; /* no kernel id has that bit */
		path_store(cgroups, member.id, path);
	}
	member_set(cgroups, member);
	return member.id;
}

/* A child that is gone before it is looked at was where its parent was, unless that is a service manager,
 * which moves each child to a unit of its own. */
static void member_fork(struct cgroups *cgroups, const struct record *record)
{
	uint64_t id = member_find(cgroups, record->task.ppid, record->task.ptid, record->task.time);
	const struct cgroup *cgroup = cache_find(cgroups, id, NULL);

	if (cgroup && record->task.pid != record->task.ppid &&
	    !strcmp(strrchr(cgroup->path, '/'), "/init.scope"))
		id = 0;
	member_set(cgroups, (struct member){ .id = id, .tid = record->task.tid });
}

static void member_record(struct cgroups *cgroups, const struct record *record)
{
	bool exit = record->type == PERF_RECORD_EXIT;
	int32_t tid = exit ? record->task.tid : record->comm.tid;
	struct member member = *member_slot(cgroups, tid);

	if (member.tid != tid)
		return;
	/* Programs are moved just before their exec. After an exit, the tid may be another task's. */
	member.checked = 0;
	member.exited = exit;
	member_set(cgroups, member);
}

void cgroups_record(struct cgroups *cgroups, const struct record *record)
{
	if (record->type == PERF_RECORD_CGROUP)
		cgroups_add(cgroups, record->cgroup.id, record->cgroup.path);
	else if (cgroups->by_task && record->type == PERF_RECORD_FORK)
		member_fork(cgroups, record);
	else if (cgroups->by_task && (record->type == PERF_RECORD_EXIT || record->type == PERF_RECORD_COMM))
		member_record(cgroups, record);
}

const struct cgroup *cgroups_find(struct cgroups *cgroups, const struct sample *sample)
{
	if (!cgroups->by_task && (sample->event->attr.sample_type & PERF_SAMPLE_CGROUP))
		return cache_find(cgroups, sample->cgroup, sample);
	if (!cgroups->live)
		return NULL;
	return cache_find(cgroups, member_find(cgroups, sample->pid, sample->tid, sample->time), NULL);
}

const struct cgroup *cgroups_find_thread(struct cgroups *cgroups, int32_t global_tid, uint64_t ts)
{
	if (!cgroups->global_tids)
		return NULL;
	return cache_find(cgroups, member_find(cgroups, global_tid, global_tid, ts), NULL);
}

const struct cgroup *cgroups_find_again(struct cgroups *cgroups, uint64_t serial)
{
	return cache_find(cgroups, serial, NULL);
}

/* perfstream-forward, which `perfstream forward` runs. It keeps no state, so any signal may simply end it. */
#include "client/forward/relay.h"
#include "client/lib/exit_status.h"
#include "proto/spec.h"
#include "proto/util/array.h"
#include "proto/util/quantity.h"
#include "proto/util/standard_streams.h"

#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define STREAM_BYTES_MIN (64U << 10)

static const char usage[] =
	"Usage: perfstream forward NAME --nats URL [OPTIONS]\n"
	"\n"
	"Stores each line of a session once in NATS JetStream, under STREAM.HOST.NAME.ID.\n"
	"\n"
	"  --nats URL[,URL]  the servers: nats://HOST:PORT or tls://HOST:PORT  [NATS_URL]\n"
	"  --stream NAME     the stream; perfstream by default        [PERFSTREAM_STREAM]\n"
	"  --max-bytes SIZE  the limit of a stream that it creates; 1G by default\n"
	"  --replicas N      the copies of such a stream; 3 on a cluster by default\n"
	"  --host NAME       the host in the subject, instead of the daemon's host name\n"
	"  --creds FILE      a NATS credentials file                         [NATS_CREDS]\n"
	"  --tls-ca FILE     the authorities to trust                           [NATS_CA]\n"
	"  --tls-cert FILE   this client's certificate                        [NATS_CERT]\n"
	"  --tls-key FILE    and its key                                       [NATS_KEY]\n"
	"  -h, --help        show this text\n"
	"\n"
	"A password or token comes from NATS_USER and NATS_PASSWORD, or NATS_TOKEN.\n";

struct settings {
	struct endpoint endpoint;
	struct nats_link_options link;
	struct jetstream_options store;
	const char *session, *host, *max_bytes, *replicas;
};

static const char *environment(const char *name, const char *otherwise)
{
	const char *value = getenv(name);

	return value && *value ? value : otherwise;
}

static int settings_read(struct settings *settings, int argc, char **argv, struct error *error)
{
	const struct {
		const char *name, **value, *variable, *otherwise;
	} texts[] = {
		{ "socket", &settings->endpoint.socket },
		{ "nats", &settings->link.urls, "NATS_URL", "" },
		{ "stream", &settings->store.stream, "PERFSTREAM_STREAM", "perfstream" },
		{ "max-bytes", &settings->max_bytes, NULL, "1G" },
		{ "replicas", &settings->replicas },
		{ "host", &settings->host },
		{ "creds", &settings->link.credentials_file, "NATS_CREDS" },
		{ "tls-ca", &settings->link.ca_file, "NATS_CA" },
		{ "tls-cert", &settings->link.certificate_file, "NATS_CERT" },
		{ "tls-key", &settings->link.key_file, "NATS_KEY" },
	};
	enum {
		TEXT_COUNT = ARRAY_LENGTH(texts)
	};
	struct option options[TEXT_COUNT + 2] = { [TEXT_COUNT] = { "help", no_argument, NULL, 'h' } };

	for (int i = 0; i < TEXT_COUNT; i++) {
		options[i] = (struct option){ texts[i].name, required_argument, NULL, i + 2 };
		*texts[i].value = texts[i].variable ? environment(texts[i].variable, texts[i].otherwise)
						    : texts[i].otherwise;
	}
	for (int option; (option = getopt_long(argc, argv, ":H:h", options, NULL)) != -1;) {
		const char *word = argv[optind - 1];

		if (option == 'h') {
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		}
		if (option == ':')
			return error_set(error, ERROR_PARAMS, "%s needs a value", word);
		/* The value of a mistaken --password=... is not to be repeated. */
		if (option == '?')
			return error_set(error, ERROR_PARAMS,
					 "forward has no option %.*s; see `perfstream forward --help`",
					 (int)strcspn(word, "="), word);
		*(option == 'H' ? &settings->endpoint.host : texts[option - 2].value) = optarg;
	}
	if (argc - optind != 1)
		return error_set(error, ERROR_PARAMS, "forward takes the name of one session");
	settings->session = argv[optind];
	settings->link.user = environment("NATS_USER", NULL);
	settings->link.password = environment("NATS_PASSWORD", NULL);
	settings->link.token = environment("NATS_TOKEN", NULL);
	return 0;
}

static int settings_check(struct settings *settings, struct error *error)
{
	static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
	const char *stream = settings->store.stream, *replicas = settings->replicas;
	uint64_t bytes;

	if (!*stream || stream[strspn(stream, letters)] || strlen(stream) > SPEC_NAME_MAX)
		return error_set(error, ERROR_PARAMS,
				 "a stream's name has 1 to %d letters, digits, \"_\" or \"-\", unlike \"%s\"",
				 SPEC_NAME_MAX, stream);
	if (settings->host && (!*settings->host || strlen(settings->host) > JETSTREAM_NAME_MAX))
		return error_set(error, ERROR_PARAMS, "--host takes 1 to %d bytes", JETSTREAM_NAME_MAX);
	if (size_parse(settings->max_bytes, &bytes) < 0 || bytes < STREAM_BYTES_MIN || bytes > INT64_MAX)
		return error_set(error, ERROR_PARAMS, "--max-bytes takes a size of at least 64K, not \"%s\"",
				 settings->max_bytes);
	if (replicas && (replicas[0] < '1' || replicas[0] > '5' || replicas[1]))
		return error_set(error, ERROR_PARAMS, "--replicas takes 1 to 5, not \"%s\"", replicas);
	settings->store.max_bytes = (int64_t)bytes;
	settings->store.replicas = replicas ? replicas[0] - '0' : 0;
	return spec_check_name(settings->session, error);
}

int main(int argc, char **argv)
{
	struct settings settings = { 0 };
	struct error error;
	int result = -1;

	standard_streams_guard();
	signal(SIGPIPE, SIG_IGN);
	if (settings_read(&settings, argc, argv, &error) == 0 && settings_check(&settings, &error) == 0) {
		struct nats_link link;
		struct jetstream store = { &link, settings.store };

		if (nats_link_init(&link, &settings.link, &error) == 0)
			result = relay_run(&store, &settings.endpoint, settings.session, settings.host,
					   &error);
		nats_link_release(&link);
	}
	if (result == 0)
		return EXIT_SUCCESS;
	fail_with(&error);
	return error.code == ERROR_PARAMS ? EXIT_USAGE : EXIT_FAILURE;
}

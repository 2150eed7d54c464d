#include "decode/secrets.h"

#include "proto/util/array.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

/* Longer names are compared with the built-in words only. */
#define PATTERN_NAME_MAX 255
/* A URL's user of this length is taken for an access token, as in https://TOKEN@host/. */
#define TOKEN_USER_MIN 24

/* A name is made of words: `DB_PASSWORD`, `api-key`, `clientSecret`. These make it a secret's name, even at
 * the end of a longer word, as in PGPASSWORD. */
static const char *const secret_endings[] = { "password",    "passwords", "passwd",  "passphrase",
					      "passcode",    "pass",	  "pwd",     "pw",
					      "secret",	     "secrets",	  "token",   "credential",
					      "credentials", "apikey",	  "authkey", "accesskey",
					      "secretkey",   "privatekey" };
/* These do so only as whole words, because of `monkey`. */
static const char *const secret_words[] = { "key", "keys", "passin", "passout",	      "creds",
					    "psk", "jwt",  "bearer", "authorization", "cookie" };
/* These only happen to have a secret's ending. */
static const char *const harmless_words[] = { "bypass", "compass", "oldpwd" };
/* With one of these as its last word, a name tells where the secret is kept: `--password-file`. */
static const char *const place_words[] = { "file", "path", "dir", "fd", "stdin", "jar" };
/* With one of these as its first word, an option takes no value: `--no-password`. */
static const char *const switch_words[] = { "no", "ask", "skip" };

/* Options that take a secret although their names do not say so. A row applies to the words that follow one
 * of its programs, wherever that stands, since sudo, ssh or docker may run it. */
static const struct program {
	const char *names;	  /* each ends in a space, or in * if it is only a beginning */
	const char *letters;	  /* of the secret's short options */
	const char *switches;	  /* letters without a value, which may come first as in `-su me:x` */
	const char *long_options; /* each ends in a space */
	bool only_attached;	  /* without a value attached, the option asks for the password */
	bool runs_command;	  /* its options end where that command begins */
} programs[] = {
	{ "mysql*mariadb*", "p", "ABCEFGHILNQRTUVWXYabcdefilmnoqrstvwx", "", .only_attached = true },
	{ "curl ", "uUEb", "#012346:BGIJLMNORSVZafgijklnpqsv", "user proxy-user cert proxy-cert " },
	{ "sshpass ", "p", "v", "", .runs_command = true },
	{ "redis-cli redis-benchmark ", "a", "", "" },
	{ "ldappasswd ", "as", "ASZnvx", "" },
	{ "ldap*", "w", "ALMNQZcntuvx", "" },
	{ "mosquitto_*ipmitool ", "P", "", "" },
	{ "ipmitool ", "ky", "", "" },
	{ "smbclient smbcacls rpcclient ", "U", "", "user " },
};

/* A part of a command line. */
struct piece {
	const char *at, *end;
};

struct masker {
	const struct secret_patterns *patterns;
	unsigned char *out;
	size_t room, size;
	const char *copied;  /* the input up to here has been copied or masked */
	unsigned programs;   /* a bit for each row of `programs` that the command has named so far */
	bool after_prompt;   /* the last option was -P, whose value is not yet sshpass's command */
	bool secret_follows; /* as the next argument */

	/* Of the argument that is being read. */
	struct piece argument;
	bool is_cut;
	bool is_script; /* a shell will split it into words */
	bool has_space; /* before the place that is being read */
	int depth;	/* of parentheses */
	char quote;	/* that is open at this place, or 0 */
};

static size_t piece_size(struct piece piece)
{
	return (size_t)(piece.end - piece.at);
}

static bool is_one_of(char c, const char *set)
{
	return c && strchr(set, c);
}

static bool is_space(char c)
{
	return isspace((unsigned char)c);
}

static bool is_quote(char c)
{
	return c == '\'' || c == '"';
}

static bool is_in_name(char c)
{
	return isalnum((unsigned char)c) || c == '_' || c == '-' || c == '.';
}

static bool word_ends_with(struct piece word, const char *ending)
{
	size_t size = strlen(ending);

	return size <= piece_size(word) && !strncasecmp(word.end - size, ending, size);
}

static bool word_is_listed(struct piece word, const char *const *list, size_t count, bool as_ending)
{
	for (size_t i = 0; i < count; i++)
		if (word_ends_with(word, list[i]) && (as_ending || strlen(list[i]) == piece_size(word)))
			return true;
	return false;
}

static bool word_is_secret(struct piece word)
{
	if (word_is_listed(word, secret_endings, ARRAY_LENGTH(secret_endings), true))
		return !word_is_listed(word, harmless_words, ARRAY_LENGTH(harmless_words), false);
	return word_is_listed(word, secret_words, ARRAY_LENGTH(secret_words), false);
}

/* Takes the next run of letters off `name`. A capital begins a new one in `apiKey` and in `SSHKey`. */
static struct piece word_take(struct piece *name)
{
	const unsigned char *at = (const unsigned char *)name->at, *end = (const unsigned char *)name->end;
	struct piece word;

	while (at < end && !isalpha(*at))
		at++;
	word.at = (const char *)at;
	for (at += at < end; at < end && isalpha(*at); at++)
		if (isupper(*at) && (islower(at[-1]) || (at + 1 < end && islower(at[1]))))
			break;
	name->at = word.end = (const char *)at;
	return word;
}

static bool name_matches_pattern(const struct secret_patterns *patterns, struct piece name)
{
	char text[PATTERN_NAME_MAX + 1];

	if (!patterns->count || piece_size(name) > PATTERN_NAME_MAX)
		return false;
	*(char *)mempcpy(text, name.at, piece_size(name)) = '\0';
	for (size_t i = 0; i < patterns->count; i++) {
		const char *glob = patterns->globs[i] + strspn(patterns->globs[i], "-");

		/* -p and -P are different options. */
		if (!fnmatch(glob, text + strspn(text, "-"), strlen(glob) > 1 ? FNM_CASEFOLD : 0))
			return true;
	}
	return false;
}

/* `apart` says that the value would be the next word, so the name may also be an option that takes none. */
static bool name_is_secret(const struct secret_patterns *patterns, struct piece name, bool apart)
{
	struct piece rest = name, word = word_take(&rest), last = word;
	bool found = false;

	if (name_matches_pattern(patterns, name))
		return true;
	if (apart && word_is_listed(word, switch_words, ARRAY_LENGTH(switch_words), false))
		return false;
	/* The shell's working directory, unlike MYSQL_PWD and Pwd. */
	if (piece_size(name) == 3 && !memcmp(name.at, "PWD", 3))
		return false;
	for (; piece_size(word); word = word_take(&rest)) {
		found = found || word_is_secret(word);
		last = word;
	}
	return found && !word_is_listed(last, place_words, ARRAY_LENGTH(place_words), false);
}

/* Whether it is a one-letter option of the patterns with its value attached. */
static bool has_attached_secret(const struct secret_patterns *patterns, struct piece word)
{
	for (size_t i = 0; i < patterns->count && piece_size(word) > 2 && *word.at == '-'; i++)
		if (strlen(patterns->globs[i]) == 2 && !memcmp(patterns->globs[i], word.at, 2) &&
		    isalnum((unsigned char)word.at[1]))
			return true;
	return false;
}

static void output_add(struct masker *masker, const char *text, size_t size)
{
	size_t left = masker->size < masker->room ? masker->room - masker->size : 0;

	if (left && size)
		memcpy(masker->out + masker->size, text, size < left ? size : left);
	masker->size += size;
}

/* Returns where reading goes on. An empty value stays empty. */
static const char *secret_hide(struct masker *masker, struct piece secret)
{
	if (secret.at < secret.end) {
		output_add(masker, masker->copied, (size_t)(secret.at - masker->copied));
		output_add(masker, SECRET_MASK, strlen(SECRET_MASK));
		masker->copied = secret.end;
	}
	return secret.end;
}

/* Reads one character as a shell does, or a backslash and what it escapes. */
static const char *shell_step(const char *at, const char *end, char *quote)
{
	if (*at == '\\' && *quote != '\'' && at + 1 < end)
		return at + 2;
	if (*quote ? *at == *quote : is_quote(*at) || *at == '`')
		*quote = (char)(*quote ? 0 : *at);
	return at + 1;
}

/* Where the shell's word ends that goes on at `at`. `$(...)` and `${...}` belong to it. */
static const char *shell_word_end(const struct masker *masker, const char *at, char *quote)
{
	size_t depth = 0;

	for (; at < masker->argument.end; at = shell_step(at, masker->argument.end, quote)) {
		if (*quote)
			continue;
		if (*at == '(' || *at == '{')
			depth++;
		else if (depth)
			depth -= *at == ')' || *at == '}';
		else if (is_space(*at) || (masker->is_script && is_one_of(*at, ";&|<>)")))
			break;
	}
	return at;
}

/* Masks the value that begins at `at`, and returns where reading goes on. */
static const char *value_hide(struct masker *masker, const char *at)
{
	struct piece value = { at, masker->argument.end };
	char around = masker->quote, fresh = 0;

	/* All of `--password=two words` is one value. */
	if (!masker->is_script && !masker->has_space)
		return secret_hide(masker, value);
	value.end = shell_word_end(masker, at, &masker->quote);
	/* Outside a script, what seemed to open a quote may have been an apostrophe. */
	if (around && !masker->is_script && at < value.end && *at == around) {
		const char *end = shell_word_end(masker, at, &fresh);

		value.end = end > value.end ? end : value.end;
	}
	/* The quote that closes "--password=x" stays. */
	if (around && !masker->quote && value.end > at && value.end[-1] == around) {
		value.end--;
		masker->quote = around;
	}
	return secret_hide(masker, value);
}

/* Takes the place after "://", and masks a user that is a token. Returns where the user's name ends, or
 * `user` if it stays. */
static const char *token_user_hide(struct masker *masker, const char *user)
{
	const char *end = masker->argument.end, *at = user;

	while (at < end && is_in_name(*at) && *at != '.')
		at++;
	if (at - user < TOKEN_USER_MIN || !(at == end ? masker->is_cut : *at == '@'))
		return user;
	return secret_hide(masker, (struct piece){ user, at });
}

/* Takes the place after "://". A password that is not percent-encoded may hold "@" and "/". */
static const char *url_read(struct masker *masker, const char *user)
{
	const char *end = masker->argument.end, *colon = user, *at, *host = NULL;
	bool may_be_port = true;

	while (colon < end && !is_space(*colon) && !is_one_of(*colon, ":/["))
		colon++;
	if (colon == end || *colon != ':')
		return user;
	for (at = colon + 1; at < end && !is_space(*at); at++) {
		if ((*at == '/' && (host || may_be_port)) || (end - at >= 3 && !memcmp(at, "://", 3)))
			break;
		may_be_port &= isdigit((unsigned char)*at) != 0;
		host = *at == '@' ? at : host;
	}
	/* The "@" may lie beyond the cut. */
	if (at == end && masker->is_cut)
		host = end;
	return host ? secret_hide(masker, (struct piece){ colon + 1, host }) : user;
}

/* Where the value begins after an option within an argument, as in `--token x`, `'--token' x` and
 * `"--token", "x"`. NULL if no word follows. */
static const char *next_word_find(struct masker *masker, const char *at)
{
	const char *end = masker->argument.end, *first;
	bool closes = at < end && masker->quote && *at == masker->quote;

	for (first = at += closes; at < end; at++) {
		if (*at == '\\' && at + 1 < end && at[1] == '\n')
			at++;
		else if (*at != ' ' && *at != '\t' && !(closes && *at == ','))
			break;
	}
	if (at == first)
		return NULL;
	if (closes)
		masker->quote = 0;
	masker->has_space = true;
	return at;
}

/* Takes a list as in `struct program`. */
static bool list_has(const char *list, struct piece name)
{
	for (size_t size; (size = strcspn(list, " *")); list += size + 1)
		if ((list[size] == '*' ? size <= piece_size(name) : size == piece_size(name)) &&
		    !memcmp(list, name.at, size))
			return true;
	return false;
}

/* Whether a word ends here, also behind the quote that closes it. */
static bool word_ends_at(const struct masker *masker, const char *at)
{
	const char *end = masker->argument.end;
	bool closes = at < end && masker->quote && *at == masker->quote;

	at += closes;
	return at == end || is_space(*at) || (closes && *at == ',');
}

/* Takes a name that is no option. */
static void programs_note(struct masker *masker, struct piece name)
{
	for (size_t i = 0; i < ARRAY_LENGTH(programs); i++)
		if (list_has(programs[i].names, name) && word_ends_at(masker, name.end))
			masker->programs |= 1U << i;
		else if (programs[i].runs_command && !masker->after_prompt)
			masker->programs &= ~(1U << i);
}

/* Where the name of the program's secret option ends in this word, which begins with a dash, or NULL. */
static const char *program_option_end(const struct program *program, struct piece word)
{
	const char *at = word.at + 1;

	if (at < word.end && *at == '-') {
		struct piece name = { at + 1, at + 1 };

		while (name.end < word.end && is_in_name(*name.end))
			name.end++;
		return list_has(program->long_options, name) ? name.end : NULL;
	}
	while (at < word.end && is_one_of(*at, program->switches))
		at++;
	return at < word.end && is_one_of(*at, program->letters) ? at + 1 : NULL;
}

/* Masks the value if the option at `at` is one of `programs`. Returns where reading goes on, or else NULL. */
static const char *program_option_read(struct masker *masker, const char *at)
{
	const struct piece word = { at, masker->argument.end };

	for (size_t i = 0; i < ARRAY_LENGTH(programs); i++) {
		const char *end = masker->programs >> i & 1 ? program_option_end(&programs[i], word) : NULL;

		if (!end || (programs[i].only_attached && word_ends_at(masker, end)))
			continue;
		if (programs[i].runs_command)
			masker->programs &= ~(1U << i);
		if (!word_ends_at(masker, end))
			return value_hide(masker, end + (*end == '='));
		masker->secret_follows = end == word.end;
		at = next_word_find(masker, end);
		return at ? value_hide(masker, at) : end;
	}
	return NULL;
}

static bool looks_like_header(struct piece name)
{
	return isupper((unsigned char)*name.at) || word_ends_with(name, "authorization") ||
	       (piece_size(name) > 2 && !memcmp(name.at, "x-", 2));
}

/* Takes the end of a name. Returns where the value begins in `"name":"x"`, `name: x` and `form[name]=x`, or
 * NULL. A bare `name:x` is as likely a host or an image, so it counts only with `may_be_bare`. */
static const char *labelled_value_find(const struct masker *masker, const char *at, bool may_be_bare)
{
	const char *end = masker->argument.end, *sign = at, *value;

	while (sign < end && (is_quote(*sign) || is_one_of(*sign, "\\]")))
		sign++;
	if (sign == end || !is_one_of(*sign, ":="))
		return NULL;
	for (value = sign + 1; value < end && *value == ' ';)
		value++;
	return may_be_bare || sign > at || value > sign + 1 ? value : NULL;
}

/* Takes the place where a name begins, and returns where reading goes on. */
static const char *name_read(struct masker *masker, const char *at)
{
	struct piece name = { at, at }, argument = masker->argument;
	bool is_option = *at == '-' && (at == argument.at || is_space(at[-1]) || is_quote(at[-1]));
	const char *sign, *value;

	if (is_option && has_attached_secret(masker->patterns, (struct piece){ at, argument.end }) &&
	    !is_space(at[2]))
		return value_hide(masker, at + 2);
	if (is_option && masker->programs && (value = program_option_read(masker, at)))
		return value;
	while (name.end < argument.end && is_in_name(*name.end))
		name.end++;
	if (is_option)
		masker->after_prompt = piece_size(name) > 1 && at[1] == 'P';
	else
		programs_note(masker, name);
	/* make also assigns with :=, += and ?=. */
	sign = name.end + (name.end < argument.end && is_one_of(*name.end, ":+?"));
	if (sign < argument.end && *sign == '=')
		return name_is_secret(masker->patterns, name, false) ? value_hide(masker, sign + 1)
								     : name.end;
	value = labelled_value_find(masker, name.end, is_option || looks_like_header(name));
	if (value && name_is_secret(masker->patterns, name, false)) {
		for (at = name.end; at < value;)
			at = shell_step(at, value, &masker->quote);
		return value_hide(masker, value);
	}
	if (!is_option || !name_is_secret(masker->patterns, name, true))
		return name.end;
	/* In `--token --password x` the first option may take no value, so the second one counts too. */
	at = next_word_find(masker, name.end);
	while (at && at < argument.end && *at == '-') {
		const char *next;

		for (name = (struct piece){ at, at }; name.end < argument.end && is_in_name(*name.end);)
			name.end++;
		if (!name_is_secret(masker->patterns, name, true) ||
		    !(next = next_word_find(masker, name.end)))
			break;
		secret_hide(masker, name);
		at = next;
	}
	return at ? value_hide(masker, at) : name.end;
}

/* A program's options end with its command, but not at `2>&1` or within `$(a | b)`. */
static void punctuation_note(struct masker *masker, const char *at)
{
	if (!masker->is_script || masker->quote)
		return;
	masker->depth += (*at == '(') - (*at == ')');
	if (!masker->depth &&
	    (is_one_of(*at, ";|\n") || (*at == '&' && at + 1 < masker->argument.end && at[1] == '&')))
		masker->programs = 0;
}

static void argument_read(struct masker *masker)
{
	const char *at = masker->argument.at, *end = masker->argument.end;

	masker->quote = 0;
	masker->depth = 0;
	masker->has_space = false;
	while (at < end) {
		if (is_in_name(*at)) {
			at = name_read(masker, at);
		} else if (end - at >= 3 && !memcmp(at, "://", 3)) {
			at = url_read(masker, token_user_hide(masker, at + 3));
		} else {
			masker->has_space |= is_space(*at);
			punctuation_note(masker, at);
			/* A backslash before a letter must not hide the beginning of a name. */
			at = *at == '\\' && at + 1 < end && is_in_name(at[1])
				     ? at + 1
				     : shell_step(at, end, &masker->quote);
		}
	}
}

static bool is_secret_option(const struct secret_patterns *patterns, struct piece argument)
{
	if (!piece_size(argument) || *argument.at != '-')
		return false;
	for (const char *at = argument.at; at < argument.end; at++)
		if (!is_in_name(*at))
			return false;
	return name_is_secret(patterns, argument, true);
}

static bool is_shell(struct piece argument)
{
	static const char *const shells[] = { "sh", "ash", "bash", "dash", "ksh", "zsh", "su" };
	const char *slash = memrchr(argument.at, '/', piece_size(argument));

	argument.at = slash ? slash + 1 : argument.at;
	return word_is_listed(argument, shells, ARRAY_LENGTH(shells), false);
}

/* `-c`, `-ec` and the like. */
static bool announces_script(struct piece argument)
{
	return piece_size(argument) >= 2 && argument.at[0] == '-' && argument.at[1] != '-' &&
	       argument.end[-1] == 'c';
}

size_t secrets_mask(const struct secret_patterns *patterns, struct bytes argv, bool cut, unsigned char *out,
		    size_t room)
{
	const char *at = (const char *)argv.data, *end = at + argv.size;
	struct masker masker = { .patterns = patterns, .out = out, .room = room, .copied = at };
	bool is_secret = false, after_shell = false;

	while (at < end) {
		struct piece argument = { at, memchr(at, '\0', (size_t)(end - at)) ?: end };

		at = argument.end + (argument.end < end);
		masker.argument = argument;
		masker.is_cut = cut && at == end;
		masker.secret_follows = false;
		if (is_secret)
			secret_hide(&masker, argument);
		else
			argument_read(&masker);
		is_secret = masker.secret_follows || is_secret_option(patterns, argument);
		after_shell = (after_shell && !masker.is_script) || is_shell(argument);
		masker.is_script = after_shell && announces_script(argument);
	}
	output_add(&masker, masker.copied, (size_t)(end - masker.copied));
	return masker.size;
}

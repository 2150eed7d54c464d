#include "decode/secrets.h"
#include "proto/util/array.h"
#include "tests/support/dice.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const struct secret_patterns no_patterns;

/* In the texts of this file, "^" separates the arguments. The input is on the heap, so that ASan sees a read
 * beyond it. A cut command line lacks its last NUL. */
static const char *masked(const struct secret_patterns *patterns, const char *text, bool cut)
{
	static unsigned char out[4096];
	size_t size = strlen(text) + !cut;
	unsigned char *argv = malloc(size + !size);

	assert_non_null(argv);
	for (size_t i = 0; i < size; i++)
		argv[i] = text[i] == '^' ? '\0' : (unsigned char)text[i];
	size = secrets_mask(patterns, (struct bytes){ argv, size }, cut, out, sizeof(out) - 1);
	free(argv);
	assert_true(size < sizeof(out));
	for (size_t i = 0; i < size - !cut; i++)
		out[i] = out[i] ?: '^';
	out[size] = '\0';
	return (const char *)out;
}

static void rows_check(const struct secret_patterns *patterns, const char *const rows[][2], size_t count,
		       bool cut)
{
	for (size_t i = 0; i < count; i++)
		assert_string_equal(masked(patterns, rows[i][0], cut), rows[i][1]);
}

static void values_of_secret_names_are_masked(void **state)
{
	static const char *const rows[][2] = {
		{ "db^--password=x^-v", "db^--password=***^-v" },
		{ "db^--password^x^-v", "db^--password^***^-v" },
		{ "db^-token^-x^y", "db^-token^***^y" },
		{ "db^--token^--password^x^y", "db^--token^***^***^y" },
		{ "db^--password=two words; more", "db^--password=***" },
		{ "db^--password=^--key^^x", "db^--password=^--key^^x" },
		{ "env^PGPASSWORD=a^AWS_SECRET_ACCESS_KEY=b^MYSQL_PWD=c^TOKEN2=d^ls",
		  "env^PGPASSWORD=***^AWS_SECRET_ACCESS_KEY=***^MYSQL_PWD=***^TOKEN2=***^ls" },
		{ "java^-Ddb.password=a^--apiKey=b^--SSHKey^c",
		  "java^-Ddb.password=***^--apiKey=***^--SSHKey^***" },
		{ "docker^--env=API_KEY=a b^x", "docker^--env=API_KEY=***^x" },
		{ "make^TOKEN:=a^KEY+=b^PASS?=c", "make^TOKEN:=***^KEY+=***^PASS?=***" },
		{ "x^DBPASS=a^--requirepass^b^--rootpw=c^--dbpwd=d^--creds^e",
		  "x^DBPASS=***^--requirepass^***^--rootpw=***^--dbpwd=***^--creds^***" },
		{ "curl^-H^Authorization: Bearer a^-H^X-Api-Key: b",
		  "curl^-H^Authorization: ***^-H^X-Api-Key: ***" },
		{ "curl^{\"password\":\"a b\"}^user[password]=c",
		  "curl^{\"password\":***^user[password]=***" },
		{ "curl^{\"a\": 1, \"token\": \"b c\", \"d\": 2}",
		  "curl^{\"a\": 1, \"token\": *** \"d\": 2}" },
		{ "x^--pass:a^b", "x^--pass:***^b" },
		{ "mount^-o^user=a,pass=b", "mount^-o^user=a,pass=***" },
		{ "psql^host=h password=a;b dbname=d", "psql^host=h password=*** dbname=d" },
		{ "psql^it's password='a b'", "psql^it's password=***'" },
		{ "curl^https://h/?a=1&access_token=b", "curl^https://h/?a=1&access_token=***" },
	};

	(void)state;
	rows_check(&no_patterns, rows, ARRAY_LENGTH(rows), false);
}

static void passwords_in_urls_are_masked(void **state)
{
	static const char *const rows[][2] = {
		{ "git^https://me:pw@host:8/a@b", "git^https://me:***@host:8/a@b" },
		{ "--url=redis://:123@host", "--url=redis://:***@host" },
		{ "smtp://me@mail:p@ss@host/", "smtp://me@mail:***@host/" },
		{ "DB=postgres://me:a/b#c@host/db", "DB=postgres://me:***@host/db" },
		{ "git^https://abc_0123456789abcdef01234567@host/a^ssh://git@host/a",
		  "git^https://***@host/a^ssh://git@host/a" },
		{ "a://u:p@h,b://v:q@i", "a://u:***@h,b://v:***@i" },
	};

	(void)state;
	rows_check(&no_patterns, rows, ARRAY_LENGTH(rows), false);
}

static void a_script_loses_only_its_secrets(void **state)
{
	static const char *const rows[][2] = {
		{ "TOKEN=a run --password b; ls", "TOKEN=*** run --password ***; ls" },
		{ "run --key='a b'\"c d\"e\\ f|wc", "run --key=***|wc" },
		{ "run '--secret=a b' c", "run '--secret=***' c" },
		{ "run \"--token\" \"a \\\" b\" c", "run \"--token\" *** c" },
		{ "run --token \\\n  a && b", "run --token \\\n  *** && b" },
		{ "KEY=$(echo a b) run", "KEY=*** run" },
		{ "(export PASS=a)\nrun --token\nls", "(export PASS=***)\nrun --token\nls" },
		{ "run --token --password a b", "run --token *** *** b" },
		{ "curl -H 'Authorization: Basic a' -d \"{\\\"key\\\": \\\"b c\\\"}\" x",
		  "curl -H 'Authorization: ***' -d \"{\\\"key\\\": ***\" x" },
		{ "curl 'ftp://me:pw@host' -o x", "curl 'ftp://me:***@host' -o x" },
	};
	char script[200], expected[200];

	(void)state;
	for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
		snprintf(script, sizeof(script), "/bin/sh^-ec^%s^name", rows[i][0]);
		snprintf(expected, sizeof(expected), "/bin/sh^-ec^%s^name", rows[i][1]);
		assert_string_equal(masked(&no_patterns, script, false), expected);
	}
}

static void well_known_options_are_masked(void **state)
{
	static const char *const rows[][2] = {
		{ "mysql^-uroot^-px y^-P3306^db", "mysql^-uroot^-p***^-P3306^db" },
		{ "sudo^/usr/bin/mariadb-dump^-h^curl^-Bpx", "sudo^/usr/bin/mariadb-dump^-h^curl^-Bp***" },
		{ "curl^-u^me:x^-sSLu^me:x^-ume:x^--user^me:x^--proxy-user=me:x^--user-agent^a",
		  "curl^-u^***^-sSLu^***^-u***^--user^***^--proxy-user=***^--user-agent^a" },
		{ "curl^-H^Authorization:Bearer x^-H^x-api-key:x^--header=Cookie: a=x^--cookie-jar^f",
		  "curl^-H^Authorization:***^-H^x-api-key:***^--header=Cookie: ***^--cookie-jar^f" },
		{ "sshpass^-p^x^ssh^-p^22^h^mysql -p'x y' db", "sshpass^-p^***^ssh^-p^22^h^mysql -p*** db" },
		{ "sshpass^-P^Secret phrase^-vpx^scp^-p^a", "sshpass^-P^Secret phrase^-vp***^scp^-p^a" },
		{ "redis-cli^-p^6379^-a^x^ping", "redis-cli^-p^6379^-a^***^ping" },
		{ "ldapsearch^-xw^x^-s^sub", "ldapsearch^-xw^***^-s^sub" },
		{ "ldappasswd^-w^x^-a^x^-s^x", "ldappasswd^-w^***^-a^***^-s^***" },
		{ "ipmitool^-P^x^-k^x^-p^623", "ipmitool^-P^***^-k^***^-p^623" },
		{ "mosquitto_pub^-P^x^-k^60", "mosquitto_pub^-P^***^-k^60" },
		{ "smbclient^-U^me%x^//h/a", "smbclient^-U^***^//h/a" },
		{ "sh^-c^redis-cli -a 'x y' ping; ls -a b && mysql \"-px\" | cp -pr a",
		  "sh^-c^redis-cli -a *** ping; ls -a b && mysql \"-p***\" | cp -pr a" },
		{ "sh^-c^curl $(a | b) 2>&1 \\\n '-u' me:x -H Authorization:\\ Basic\\ x h",
		  "sh^-c^curl $(a | b) 2>&1 \\\n '-u' *** -H Authorization:*** h" },
	};

	(void)state;
	rows_check(&no_patterns, rows, ARRAY_LENGTH(rows), false);
}

static void what_only_looks_like_a_secret_stays(void **state)
{
	static const char *const lines[] = {
		"x^--keyboard^us^--keyboard=us^monkey=1^--monkey^2^MONKEY=3^--bypass=4^--tokenizer^5^--secretary=6",
		"x^OLDPWD=/a^token:latest^secret://host",
		"x^password^key^token^secret^a",
		"x^--password-file^/a^KEY_PATH=/b^--password-stdin^c^--no-password^d^PWD=/e",
		"x^http://host:80/a@b^http://[::1]:80/c@d^ssh://me@host:22^me:x@host^http://host:80",
		"sh^-c^echo the key is lost; my-key x",
		"^^",
		"ssh^-p^22^-p22^h^mkdir^-p^a^-pv^ls^-a^b^sort^-u^c",
		"mysql^-p^db^-uproot^-hprod",
		"sshpass^-e^ssh^-p^22",
		"sshpass^-f^file^rsync^-p^a",
		"docker^run^mysql:8^-p3306",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LENGTH(lines); i++)
		assert_string_equal(masked(&no_patterns, lines[i], false), lines[i]);
}

static void patterns_add_names(void **state)
{
	static const char *const globs[] = { "*_dsn", "--pin", "-p" };
	static const char *const rows[][2] = {
		{ "x^SENTRY_DSN=a^-pin^b^--token=c^--spin=d",
		  "x^SENTRY_DSN=***^-p***^***^--token=***^--spin=d" },
		{ "x^--pin^a^-p^b^-pc^-P^3306", "x^--pin^***^-p^***^-p***^-P^3306" },
		{ "sh^-c^x -pa -p b c", "sh^-c^x -p*** -p *** c" },
	};

	(void)state;
	rows_check(&(struct secret_patterns){ globs, ARRAY_LENGTH(globs) }, rows, ARRAY_LENGTH(rows), false);
}

/* "Q" occurs only in secrets. */
static void no_cut_shows_a_part_of_a_secret(void **state)
{
	const char *line =
		"sh^-c^KEY='Q Q' a --token \"Q Q\" x://u:Q/Q@Q@h b^--password^QQ^--key=Q Q^y://u:QQ@h^curl^-uQ^-u^Q:Q";
	char part[200];

	(void)state;
	for (int size = 0; size <= (int)strlen(line); size++) {
		snprintf(part, sizeof(part), "%.*s", size, line);
		assert_null(strchr(masked(&no_patterns, part, true), 'Q'));
	}
}

static void any_text_keeps_its_arguments_apart(void **state)
{
	static const char *const parts[] = { "^",  "^",	 "sh^-c^", "--key", "pw",    "=", " ", "'",
					     "\"", "\\", "(",	   "://",   ":",     "@", "/", "a",
					     ";",  "-",	 "\xff",   "curl^", "curl ", "-u" };
	uint64_t seed = 1;

	(void)state;
	for (int round = 0; round < 20000; round++) {
		char line[200] = "", *end = line;
		int separators = 0;

		for (int i = 0; i < round % 24; i++)
			end = stpcpy(end, parts[dice_below(&seed, ARRAY_LENGTH(parts))]);
		for (const char *at = line; *at; at++)
			separators += *at == '^';
		for (const char *at = masked(&no_patterns, line, round & 1); *at; at++)
			separators -= *at == '^';
		assert_int_equal(separators, 0);
	}
}

static void a_copy_stops_at_its_room(void **state)
{
	unsigned char out[] = "........";

	(void)state;
	assert_int_equal(secrets_mask(&no_patterns, (struct bytes){ (const unsigned char *)"key=a", 6 },
				      false, out, 6),
			 8);
	assert_string_equal((char *)out, "key=**..");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_of_secret_names_are_masked),
		cmocka_unit_test(passwords_in_urls_are_masked),
		cmocka_unit_test(a_script_loses_only_its_secrets),
		cmocka_unit_test(well_known_options_are_masked),
		cmocka_unit_test(what_only_looks_like_a_secret_stays),
		cmocka_unit_test(patterns_add_names),
		cmocka_unit_test(no_cut_shows_a_part_of_a_secret),
		cmocka_unit_test(any_text_keeps_its_arguments_apart),
		cmocka_unit_test(a_copy_stops_at_its_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

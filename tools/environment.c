#include "environment.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/settings.h"
#include "hosts.h"
#include "output.h"

#define OPEN_MPI "OMPI_MCA_"
#define ENV_LIST OPEN_MPI "mca_base_env_list"
#define SPACES " \t\r\n"

enum {
	MOST_NAMES = 32
};

static const char *names[MOST_NAMES];
static size_t name_count;
static char *obstacle;
static char *const *launch; /* the command's words */

/* The last line that matches, or NULL. The caller frees it. */
static char *line_in_file(const char *path, const char *pattern)
{
	FILE *file = fopen(path, "re");
	char *line = NULL, *found = NULL;
	size_t size = 0;

	while (file && getline(&line, &size, file) > 0) {
		if (fnmatch(pattern, line + strspn(line, SPACES), 0))
			continue;
		free(found);
		found = text_of("%s", line);
	}
	free(line);
	if (file)
		fclose(file);
	return found;
}

bool file_has_line(const char *path, const char *pattern)
{
	char *line = line_in_file(path, pattern);
	bool found = line;

	free(line);
	return found;
}

char *open_mpi_user_file(void)
{
	const char *home = getenv("HOME");

	return text_of("%s/.openmpi/mca-params.conf", home ? home : "");
}

static void set(const char *name, const char *value)
{
	if (setenv(name, value, true))
		fail(EXIT_FAILURE, "out of memory");
	if (name_count < MOST_NAMES - 1)
		names[name_count++] = name;
}

static char *choice_in_words(const char *parameter)
{
	for (char *const *word = launch; word[0] && word[1] && word[2]; word++)
		if (!fnmatch("-*mca", word[0], 0) && !strcmp(word[1], parameter))
			return text_of("%s", word[2]);
	return NULL;
}

static char *choice_in_file(const char *parameter)
{
	char *path = open_mpi_user_file(), *pattern = text_of("%s[ \t=]*", parameter);
	char *line = line_in_file(path, pattern), *choice = NULL;

	if (line) {
		const char *value = line + strcspn(line, "=");

		value += strspn(value, "=" SPACES);
		choice = text_of("%.*s", (int)strcspn(value, SPACES), value);
	}
	free(line);
	free(pattern);
	free(path);
	return choice;
}

/*
 * The user's own value for a variable, or NULL. The caller frees it. The environment outranks all
 * of Open MPI's files, and only the system's are to be overridden.
 */
static char *choice_of(const char *name)
{
	bool is_parameter = !strncmp(name, OPEN_MPI, strlen(OPEN_MPI));
	char *choice = is_parameter ? choice_in_words(name + strlen(OPEN_MPI)) : NULL;

	if (!choice && !clt_setting_is_unset(getenv(name)))
		return text_of("%s", getenv(name));
	return choice || !is_parameter ? choice : choice_in_file(name + strlen(OPEN_MPI));
}

static bool is_chosen(const char *name)
{
	char *choice = choice_of(name);
	bool any = choice;

	free(choice);
	return any;
}

static void offer(const char *name, const char *value)
{
	if (!is_chosen(name))
		set(name, value);
}

/* The same, for a setting without which Cleat is not used. Of a list, the first entry counts. */
static void need(const char *name, const char *value)
{
	char *choice = choice_of(name);
	size_t len = strcspn(value, ",");

	if (!choice)
		set(name, value);
	else if (!obstacle && (strcspn(choice, ",") != len || strncmp(choice, value, len) != 0))
		obstacle = text_of("%s=%s", getenv(name) ? name : name + strlen(OPEN_MPI), choice);
	free(choice);
}

const char *environment_obstacle(void)
{
	return obstacle;
}

static bool list_has(const char *list, const char *item, char separator)
{
	char *wrapped = text_of("%c%s%c", separator, list, separator);
	char *wanted = text_of("%c%s%c", separator, item, separator);
	bool found = strstr(wrapped, wanted);

	free(wrapped);
	free(wanted);
	return found;
}

/* Takes the list, and gives another. */
static char *list_add(char *list, const char *item, char separator)
{
	char *longer;

	if (list_has(list, item, separator))
		return list;
	longer = *list ? text_of("%s%c%s", list, separator, item) : text_of("%s", item);
	free(list);
	return longer;
}

static char *list_from(const char *name, const char *fallback)
{
	const char *value = getenv(name);

	return text_of("%s", clt_setting_is_unset(value) ? fallback : value);
}

/*
 * The variable replaces libfabric's own folder, where a site may keep the inner provider. So that
 * folder stays in it, unless it has another Cleat. The package links this one into it.
 */
void environment_find_provider(void)
{
	char *provider = beside_me(BIN_TO_LIB "/libfabric/libcleat-fi.so"), *path;
	char *installed = realpath(SYSTEM_PROVIDERS "/libcleat-fi.so", NULL);

	if (!provider)
		fail(EXIT_FAILURE,
		     "the provider is not in " BIN_TO_LIB "/libfabric beside this program");
	if (strchr(provider, ':'))
		fail(EXIT_FAILURE, "libfabric cannot search %s, since it has a colon", provider);
	path = list_from("FI_PROVIDER_PATH",
			 installed || access(SYSTEM_PROVIDERS, F_OK) ? "" : SYSTEM_PROVIDERS);
	if (installed && !strcmp(installed, provider))
		path = list_add(path, SYSTEM_PROVIDERS, ':');
	else
		path = list_add(path, dirname(provider), ':');
	set("FI_PROVIDER_PATH", path);
	free(path);
	free(installed);
	free(provider);
}

static bool is_forwarded(const char *entry)
{
	return !strncmp(entry, "FI_", 3) || !strncmp(entry, "CLEAT_", 6);
}

/*
 * Open MPI gives ranks on other hosts only its own variables. Its public list of further ones makes
 * mpirun -x an error in 4.1, and the internal list too. So the public one is added to where the
 * user has it in the environment, and where the user has it elsewhere neither can be used.
 */
static void forward_through_open_mpi(void)
{
	const char *variable = getenv(ENV_LIST) ? ENV_LIST : ENV_LIST "_internal";
	char *list = list_from(variable, "");

	for (char **entry = environ; *entry; entry++) {
		char *name = text_of("%.*s", (int)strcspn(*entry, "="), *entry);

		if (is_forwarded(name))
			list = list_add(list, name, ';');
		free(name);
	}
	if (getenv(ENV_LIST) || !is_chosen(ENV_LIST))
		set(variable, list);
	free(list);
	offer("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_*,CLEAT_*");
}

/* Within a host, windows are best left to Open MPI, which needs no help from their targets. */
static void configure_open_mpi(bool one_host)
{
	need(OPEN_MPI "pml", "cm");
	need(OPEN_MPI "mtl", "ofi");
	if (!is_chosen(OPEN_MPI "mtl_ofi_provider_exclude") &&
	    !is_chosen(OPEN_MPI "opal_common_ofi_provider_include"))
		need(OPEN_MPI "mtl_ofi_provider_include", "cleat");
	/* A user who has turned to another pml needs the transports that go with it. */
	if (obstacle)
		return;
	offer(OPEN_MPI "btl", one_host ? "self,vader" : "self,vader,ofi");
	if (one_host)
		return;
	offer(OPEN_MPI "osc", "^ucx");
	offer(OPEN_MPI "osc_rdma_btls", "ofi");
}

const char *const *environment_apply(const struct arguments *arguments)
{
	bool one_host = arguments->hosts == HOSTS_AUTO ? stays_on_one_host(arguments->words)
						       : arguments->hosts == HOSTS_ONE;

	launch = arguments->words;
	environment_find_provider();
	configure_open_mpi(one_host);
	/* The second entry lets libfabric open verbs underneath, and hides it from the program. */
	need("FI_PROVIDER", one_host ? "cleat" : "cleat,verbs;cleat");
	need("MPIR_CVAR_CH4_NETMOD", "ofi");
	if (arguments->mpich_nolocal)
		set("MPIR_CVAR_NOLOCAL", "1");
	if (one_host)
		offer("FI_CLEAT_INNER", "off");
	else
		forward_through_open_mpi();
	return names;
}

static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++)
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	puts("'");
}

int command_env(const struct arguments *arguments)
{
	json_t *all = json_object();

	for (const char *const *name = environment_apply(arguments); *name; name++) {
		const char *value = getenv(*name);

		if (value && json_wanted)
			json_object_set_new(all, *name, json_plain(value));
		else if (value)
			print_export(*name, value);
	}
	if (json_wanted)
		print_json(json_incref(all));
	json_decref(all);
	return 0;
}

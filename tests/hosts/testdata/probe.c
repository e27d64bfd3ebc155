// probe loads each library that it is given, or else NVML, and prints where on
// the host a stand-in library was built, or else the name of the loaded file.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int load(const char *name)
{
	struct link_map *map;
	void *library = dlopen(name, RTLD_NOW);
	if (library == NULL || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) {
		printf("%s\n", dlerror());
		return 1;
	}
	const char *origin = dlsym(library, "origin");
	puts(origin ? origin : basename(realpath(map->l_name, NULL)));
	return 0;
}

int main(int argc, char **argv)
{
	int failed = argc == 1 && load("libnvidia-ml.so.1");
	for (int i = 1; i < argc; i++)
		failed |= load(argv[i]);
	return failed;
}

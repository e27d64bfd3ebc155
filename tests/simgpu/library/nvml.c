// A simulated NVML: start-up and the lookup of handles. It is compiled as one
// unit with devices.c.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

enum {
	OK = 0, UNINITIALIZED = 1, INVALID = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6,
	TOO_SMALL = 7, NOT_LOADED = 9, LOST = 15, RESET = 16, OS_BLOCKED = 17, MISMATCH = 18, UNKNOWN = 999,
};
enum { MAX_GPUS = 256, MAX_MIG = 7 };

// One type stands behind the handles of GPUs, MIG devices and their instances.
struct device {
	struct device *parent; // set for a MIG device
	struct device *slots;  // set for a GPU
	char uuid[96], name[128];
	unsigned index, minor, domain, bus, slot, function, brand, persistence, mig, gi, ci;
	int cc_major, cc_minor, fault, hang, crash;
	unsigned long long memory;
};

static struct device gpus[MAX_GPUS], migs[MAX_GPUS][MAX_MIG];
static unsigned count;
static int users, contained, pci, cuda_major, cuda_minor;
static char version[32];

// blocked returns the error of opening a node. No driver is behind a simulated
// one, so ENXIO means that the mode and the device cgroup let us through.
static int blocked(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd >= 0)
		return close(fd);
	return errno == ENXIO || errno == ENODEV ? 0 : errno;
}

static void crash(void) { *(volatile int *)0 = 0; }

// own_version is the version in this file's name, or else the module's.
static const char *own_version(void)
{
	static char path[PATH_MAX];
	Dl_info self;
	if (!dladdr(version, &self) || !realpath(self.dli_fname, path))
		return version;
	const char *suffix = strstr(strrchr(path, '/'), ".so.");
	return suffix && strchr(suffix + 4, '.') ? suffix + 4 : version;
}

static int read_gpus(FILE *f)
{
	char line[512], node[32];
	struct device *last = NULL;
	unsigned slot = 0;
	memset(migs, 0, count * sizeof migs[0]);
	for (count = 0; fgets(line, sizeof line, f);) {
		struct device d = {0};
		if (sscanf(line, "mig %95s %u %u", d.uuid, &d.gi, &d.ci) == 3) {
			if (slot == MAX_MIG)
				return UNKNOWN;
			if (last && strcmp(d.uuid, "-")) {
				d.parent = last;
				d.index = slot;
				d.memory = last->memory / 8;
				snprintf(d.name, sizeof d.name, "%.80s MIG 1g.%llugb", last->name, d.memory >> 30);
				last->slots[slot] = d;
			}
			slot++;
			continue;
		}
		if (count == MAX_GPUS ||
		    sscanf(line, "gpu %u %95s %x:%x:%x.%x %u %d.%d %llu %u %u %d %d %d %95[^\n]", &d.minor, d.uuid,
			   &d.domain, &d.bus, &d.slot, &d.function, &d.brand, &d.cc_major, &d.cc_minor, &d.memory,
			   &d.persistence, &d.mig, &d.fault, &d.hang, &d.crash, d.name) < 15)
			return UNKNOWN;
		last = NULL;
		slot = 0;
		snprintf(node, sizeof node, "/dev/nvidia%u", d.minor);
		int err = pci ? blocked(node) : 0;
		if (err == EPERM || (err == ENOENT && contained))
			continue;
		if (err == EACCES)
			d.fault = NO_PERMISSION;
		d.index = count;
		d.slots = migs[count];
		last = &gpus[count++];
		*last = d;
	}
	return OK;
}

// load reads what Machine.description wrote.
static int load(FILE *f)
{
	int loaded, crashes, error;
	long ms;
	if (fscanf(f, "machine %31s %d.%d %d %d %ld %d %d\n", version, &cuda_major, &cuda_minor, &pci, &loaded,
		   &ms, &crashes, &error) != 8)
		return UNKNOWN;
	if (!loaded)
		return NOT_LOADED;
	struct timespec delay = {ms / 1000, ms % 1000 * 1000000};
	while (ms && nanosleep(&delay, &delay) && errno == EINTR)
		;
	if (crashes)
		crash();
	if (error)
		return error;
	// A missing node is no error: the real library would make it.
	int err = pci ? blocked("/dev/nvidiactl") : 0;
	if (err == EACCES)
		return NO_PERMISSION;
	if (err == EPERM)
		return UNKNOWN;
	return pci && strcmp(own_version(), version) ? MISMATCH : read_gpus(f);
}

static int init(void)
{
	if (!users) {
		FILE *f = fopen("/proc/driver/simgpu/inits", "ae");
		if (f) {
			fprintf(f, "%d\n", getpid());
			fclose(f);
		}
		f = fopen("/proc/driver/simgpu/machine", "re");
		contained = !f;
		if (!f && !(f = fopen("/etc/simgpu", "re")))
			return NOT_LOADED;
		int ret = load(f);
		fclose(f);
		if (ret)
			return ret;
	}
	users++;
	return OK;
}

int nvmlInit_v2(void) { return init(); }
int nvmlInitWithFlags(unsigned flags) { return init(); }

int nvmlShutdown(void)
{
	if (!users)
		return UNINITIALIZED;
	users--;
	return OK;
}

const char *nvmlErrorString(int code)
{
	switch (code) {
	case OK: return "Success";
	case UNINITIALIZED: return "Uninitialized";
	case INVALID: return "Invalid Argument";
	case NOT_SUPPORTED: return "Not Supported";
	case NO_PERMISSION: return "Insufficient Permissions";
	case NOT_FOUND: return "Not Found";
	case TOO_SMALL: return "Insufficient Size";
	case NOT_LOADED: return "Driver Not Loaded";
	case LOST: return "GPU is lost";
	case RESET: return "GPU requires reset";
	case OS_BLOCKED: return "GPU access blocked by the operating system";
	case MISMATCH: return "Driver/library version mismatch";
	default: return "Unknown Error";
	}
}

// ANSWER is the body of a query: store the value, if NVML is up and has one.
#define ANSWER(supported, store) { return !users ? UNINITIALIZED : !(supported) ? NOT_SUPPORTED : ((store), OK); }

static int text(char *out, unsigned size, const char *s)
{
	if (!users)
		return UNINITIALIZED;
	return snprintf(out, size, "%s", s) < size ? OK : TOO_SMALL;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(out, size, version); }
int nvmlSystemGetCudaDriverVersion(int *v) ANSWER(cuda_major, *v = 1000 * cuda_major + 10 * cuda_minor)
int nvmlSystemGetCudaDriverVersion_v2(int *v) ANSWER(cuda_major, *v = 1000 * cuda_major + 10 * cuda_minor)
int nvmlDeviceGetCount_v2(unsigned *n) ANSWER(1, *n = count)

int nvmlSystemGetNVMLVersion(char *out, unsigned size)
{
	return snprintf(out, size, "%d.%s", cuda_major, own_version()) < size ? OK : TOO_SMALL;
}

static int attach(struct device *d, struct device **out)
{
	while (d->hang)
		pause();
	if (d->crash)
		crash();
	if (!d->fault)
		*out = d;
	return d->fault;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned i, struct device **out)
{
	return !users ? UNINITIALIZED : i >= count ? INVALID : attach(&gpus[i], out);
}

// As in the real library, this attaches the GPUs that it passes on its way.
int nvmlDeviceGetHandleByUUID(const char *uuid, struct device **out)
{
	if (!users)
		return UNINITIALIZED;
	for (unsigned i = 0; i < count; i++) {
		int ret = attach(&gpus[i], out);
		if (ret || !strcasecmp(gpus[i].uuid, uuid))
			return ret;
		for (*out = migs[i]; *out < migs[i] + MAX_MIG; ++*out)
			if ((*out)->parent && !strcasecmp((*out)->uuid, uuid))
				return OK;
	}
	return NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct device **out)
{
	unsigned domain, bus, slot;
	if (!users)
		return UNINITIALIZED;
	if (sscanf(address, "%x:%x:%x", &domain, &bus, &slot) != 3)
		return INVALID;
	for (struct device *d = gpus; d < gpus + count; d++)
		if (d->domain == domain && d->bus == bus && d->slot == slot)
			return attach(d, out);
	return NOT_FOUND;
}

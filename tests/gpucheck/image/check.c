// check [GPU-UUID]: calls NVML, then runs a kernel on CUDA's one device and
// verifies its output. Given a UUID, NVML must see that GPU and no other.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// out[i] = i * i + seed. The driver compiles it, which tests its JIT libraries too.
static const char ptx[] =
	".version 6.0\n"
	".target sm_50\n"
	".address_size 64\n"
	".visible .entry squares(.param .u64 out, .param .u32 seed)\n"
	"{\n"
	"	.reg .u32 %i, %value;\n"
	"	.reg .u64 %address;\n"
	"	ld.param.u64 %address, [out];\n"
	"	ld.param.u32 %value, [seed];\n"
	"	cvta.to.global.u64 %address, %address;\n"
	"	mov.u32 %i, %tid.x;\n"
	"	mad.lo.u32 %value, %i, %i, %value;\n"
	"	mad.wide.u32 %address, %i, 4, %address;\n"
	"	st.global.u32 [%address], %value;\n"
	"	ret;\n"
	"}\n";

__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vprintf(format, args);
	puts("");
	exit(1);
}

static void *loaded(void *result)
{
	if (!result)
		fail("%s", dlerror());
	return result;
}

#define IMPORT(type, name, ...) type (*name)(__VA_ARGS__) = loaded(dlsym(library, #name))

#define NVML(name, ...) do { \
	int code = name(__VA_ARGS__); \
	if (code) \
		fail(#name ": %s (%d)", nvmlErrorString(code), code); \
} while (0)

#define CUDA(name, ...) do { \
	const char *text = NULL; \
	int code = name(__VA_ARGS__); \
	if (code) \
		fail(#name ": %s (%d)", cuGetErrorName(code, &text) || !text ? "error" : text, code); \
} while (0)

static void check_nvml(const char *want)
{
	void *library = loaded(dlopen("libnvidia-ml.so.1", RTLD_LAZY));
	IMPORT(const char *, nvmlErrorString, int);
	IMPORT(int, nvmlInit_v2, void);
	IMPORT(int, nvmlDeviceGetCount_v2, unsigned *);
	IMPORT(int, nvmlDeviceGetHandleByIndex_v2, unsigned, void **);
	IMPORT(int, nvmlDeviceGetUUID, void *, char *, unsigned);

	unsigned count;
	NVML(nvmlInit_v2);
	NVML(nvmlDeviceGetCount_v2, &count);
	if (want) {
		void *device;
		char uuid[96];
		if (count != 1)
			fail("NVML sees %u GPUs, not 1", count);
		NVML(nvmlDeviceGetHandleByIndex_v2, 0, &device);
		NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid);
		if (strcmp(uuid, want))
			fail("NVML sees %s, not %s", uuid, want);
	}
	printf("NVML ok; ");
}

static void check_cuda(void)
{
	typedef unsigned long long address;
	void *library = loaded(dlopen("libcuda.so.1", RTLD_LAZY));
	IMPORT(int, cuGetErrorName, int, const char **);
	IMPORT(int, cuInit, unsigned);
	IMPORT(int, cuDeviceGetCount, int *);
	IMPORT(int, cuDeviceGet, int *, int);
	IMPORT(int, cuDevicePrimaryCtxRetain, void **, int);
	IMPORT(int, cuCtxSetCurrent, void *);
	IMPORT(int, cuModuleLoadData, void **, const void *);
	IMPORT(int, cuModuleGetFunction, void **, void *, const char *);
	IMPORT(int, cuMemAlloc_v2, address *, size_t);
	IMPORT(int, cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
	IMPORT(int, cuCtxSynchronize, void);
	IMPORT(int, cuMemcpyDtoH_v2, void *, address, size_t);

	enum { THREADS = 256 };
	// The seed keeps what an earlier run left in memory from passing.
	unsigned seed, out[THREADS] = {0};
	FILE *random = fopen("/dev/urandom", "r");
	if (!random || fread(&seed, sizeof seed, 1, random) != 1)
		fail("cannot read /dev/urandom");

	int count, device;
	void *context, *module, *kernel;
	address buffer;
	CUDA(cuInit, 0);
	CUDA(cuDeviceGetCount, &count);
	if (count != 1)
		fail("CUDA sees %d devices, not 1", count);
	CUDA(cuDeviceGet, &device, 0);
	CUDA(cuDevicePrimaryCtxRetain, &context, device);
	CUDA(cuCtxSetCurrent, context);
	CUDA(cuModuleLoadData, &module, ptx);
	CUDA(cuModuleGetFunction, &kernel, module, "squares");
	CUDA(cuMemAlloc_v2, &buffer, sizeof out);
	void *parameters[] = {&buffer, &seed};
	CUDA(cuLaunchKernel, kernel, 1, 1, 1, THREADS, 1, 1, 0, NULL, parameters, NULL);
	CUDA(cuCtxSynchronize);
	CUDA(cuMemcpyDtoH_v2, out, buffer, sizeof out);
	for (unsigned i = 0; i < THREADS; i++)
		if (out[i] != i * i + seed)
			fail("the kernel's value %u is %u, not %u", i, out[i], i * i + seed);
	puts("kernel ok");
}

int main(int argc, char **argv)
{
	setbuf(stdout, NULL); // A crash must not lose what passed.
	check_nvml(argc > 1 ? argv[1] : NULL);
	check_cuda();
	return 0;
}

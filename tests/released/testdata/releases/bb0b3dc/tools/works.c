#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

int cuDriverGetVersion(int *version);

int main(void)
{
	int version = 0;

	nvtxMarkA("works");
	if (cuDriverGetVersion(&version) != 0 || !dlopen("libnvidia-ml.so.1", RTLD_LAZY))
		return 1;
	printf("libcuda is for CUDA %d\n", version);
	return 0;
}

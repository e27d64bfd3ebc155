// A simulated NVML: the queries on a handle. Beyond what gpuhook asks, it has
// those that NVIDIA's container toolkit needs, so that the two can be compared.

struct pci_info {
	char legacy_id[16];
	unsigned domain, bus, device, device_id, subsystem_id;
	char id[32];
};
struct memory { unsigned long long total, free, used; };
struct attributes { unsigned multiprocessors, engines[5], gi_slices, ci_slices; unsigned long long megabytes; };
struct gi_info { struct device *gpu; unsigned id, profile, start, size; };
struct ci_info { struct device *gpu, *gi; unsigned id, profile, start, size; };
struct gi_profile { unsigned id, p2p, slices, instances, multiprocessors, engines[5]; unsigned long long megabytes; };
struct ci_profile { unsigned id, slices, instances, multiprocessors, engines[5]; };

static int mig_capable(struct device *d) { return pci && !d->parent && (d->mig || d->cc_major >= 8); }

static unsigned architecture(struct device *d)
{
	switch (d->cc_major) {
	case 3: return 2;
	case 5: return 3;
	case 6: return 4;
	case 7: return d->cc_minor < 5 ? 5 : 6;
	case 8: return d->cc_minor < 9 ? 7 : 8;
	case 9: return 9;
	default: return 10;
	}
}

static void fill_pci(struct device *d, struct pci_info *p)
{
	*p = (struct pci_info){.domain = d->domain, .bus = d->bus, .device = d->slot, .device_id = 0x20b010de};
	snprintf(p->id, sizeof p->id, "%08X:%02X:%02X.%X", d->domain, d->bus & 255, d->slot & 31, d->function & 7);
	memcpy(p->legacy_id, p->id + 4, 12);
}

int nvmlDeviceGetUUID(struct device *d, char *out, unsigned size) { return text(out, size, d->uuid); }
int nvmlDeviceGetName(struct device *d, char *out, unsigned size) { return text(out, size, d->name); }
int nvmlDeviceGetIndex(struct device *d, unsigned *v) ANSWER(1, *v = d->index)
int nvmlDeviceGetMinorNumber(struct device *d, unsigned *v) ANSWER(pci && !d->parent, *v = d->minor)
int nvmlDeviceGetPciInfo_v3(struct device *d, struct pci_info *v) ANSWER(pci && !d->parent, fill_pci(d, v))
int nvmlDeviceGetBrand(struct device *d, unsigned *v) ANSWER(1, *v = d->brand)
int nvmlDeviceGetArchitecture(struct device *d, unsigned *v) ANSWER(1, *v = architecture(d))
int nvmlDeviceGetPersistenceMode(struct device *d, unsigned *v) ANSWER(pci, *v = d->persistence)
int nvmlDeviceGetGpuFabricInfo(struct device *d, void *v) ANSWER(0, (void)v)

int nvmlDeviceGetCudaComputeCapability(struct device *d, int *major, int *minor)
	ANSWER(d->cc_major, (*major = d->cc_major, *minor = d->cc_minor))
int nvmlDeviceGetMemoryInfo(struct device *d, struct memory *v)
	ANSWER(d->memory, (*v = (struct memory){d->memory, d->memory, 0}))

int nvmlDeviceGetMigMode(struct device *d, unsigned *current, unsigned *pending)
	ANSWER(mig_capable(d), *current = *pending = d->mig)
int nvmlDeviceGetMaxMigDeviceCount(struct device *d, unsigned *v) ANSWER(1, *v = mig_capable(d) ? MAX_MIG : 0)
int nvmlDeviceIsMigDeviceHandle(struct device *d, unsigned *v) ANSWER(1, *v = d->parent != NULL)
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(struct device *d, struct device **v) ANSWER(d->parent, *v = d->parent)
int nvmlDeviceGetGpuInstanceId(struct device *d, unsigned *v) ANSWER(d->parent, *v = d->gi)
int nvmlDeviceGetComputeInstanceId(struct device *d, unsigned *v) ANSWER(d->parent, *v = d->ci)

int nvmlDeviceGetMigDeviceHandleByIndex(struct device *d, unsigned i, struct device **out)
{
	if (d->parent || i >= MAX_MIG)
		return INVALID;
	*out = &d->slots[i];
	// Callers must take either answer for an empty slot.
	return (*out)->parent ? OK : i == MAX_MIG - 1 ? INVALID : NOT_FOUND;
}

// find looks for a MIG device; a negative ci stands for any.
static int find(struct device *gpu, unsigned gi, int ci, struct device **out)
{
	for (*out = gpu->slots; *out < gpu->slots + MAX_MIG; ++*out)
		if ((*out)->parent && (*out)->gi == gi && (ci < 0 || (*out)->ci == ci))
			return OK;
	return NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceById(struct device *d, unsigned gi, struct device **out)
{
	return d->parent ? INVALID : find(d, gi, -1, out);
}

int nvmlGpuInstanceGetComputeInstanceById(struct device *d, unsigned ci, struct device **out)
{
	return find(d->parent, d->gi, ci, out);
}

// Every instance has the one-slice profile, which is number 0 and has id 19.
int nvmlDeviceGetAttributes_v2(struct device *d, struct attributes *v)
	ANSWER(d->parent, (*v = (struct attributes){14, {1}, 1, 1, d->memory >> 20}))
int nvmlGpuInstanceGetInfo(struct device *d, struct gi_info *v)
	ANSWER(1, (*v = (struct gi_info){d->parent, d->gi, 19, d->index, 1}))
int nvmlComputeInstanceGetInfo_v2(struct device *d, struct ci_info *v)
	ANSWER(1, (*v = (struct ci_info){d->parent, d, d->ci, 0, 0, 1}))
int nvmlDeviceGetGpuInstanceProfileInfo(struct device *d, unsigned profile, struct gi_profile *v)
	ANSWER(d->mig && !profile, (*v = (struct gi_profile){19, 0, 1, MAX_MIG, 14, {1}, d->memory / 8 >> 20}))
int nvmlGpuInstanceGetComputeInstanceProfileInfo(struct device *d, unsigned profile, unsigned engines, struct ci_profile *v)
	ANSWER(!profile && !engines, (*v = (struct ci_profile){0, 1, 1, 14, {1}}))

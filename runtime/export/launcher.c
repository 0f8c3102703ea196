/* From here on, every exported kernel has the same code. It does what Tilewright's runtime does for a launch. */

typedef struct {
    CUdeviceptr address;
    const int64_t *shape, *strides;
} view;

/* A scalar is `data`. A tensor is the one member at `data`, and a list has `count` there. */
typedef struct {
    const void *data;
    int64_t count;
} value;

typedef struct {
    view tensor;
    uint64_t low, high;
    int argument;
} span;

/* The kernel in one context. Modules are never unloaded, since a captured graph may outlive its maker. */
typedef struct loaded {
    struct loaded *next;
    CUcontext context;
    unsigned long long context_id;
    unsigned sms;
    CUfunction function;
    int64_t resident;
    CUdeviceptr scratch;
    int mends_maps;
} loaded;

static _Atomic(loaded *) all_loaded;

#define TRY(call) \
    do { \
        int status_ = (int)(call); \
        if (status_) return status_; \
    } while (0)

static int refusal(int argument, enum fault fault) { return -(FIRST_ARGUMENT_ERROR + argument * FAULTS + (int)fault); }

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t floor_divide(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline int64_t ceil_divide(int64_t a, int64_t b) { return -floor_divide(-a, b); }
static inline uint64_t magnitude(int64_t a) { return a < 0 ? -(uint64_t)a : (uint64_t)a; }

/* Every tensor type is an address, then the extents, then the strides, all of 8 bytes. */
static view member(const value *values, int argument, int64_t index) {
    int rank = ARGUMENTS[argument].rank;
    const int64_t *words = (const int64_t *)values[argument].data + index * (1 + 2 * rank);
    view found = {0, words + 1, words + 1 + rank};
    memcpy(&found.address, words, sizeof found.address);
    return found;
}

static int is_empty(view tensor, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (!tensor.shape[axis]) return 1;
    return 0;
}

/* Strides that no access depends on are made to agree with what the kernel assumes. */
static int64_t passed_stride(view tensor, const struct argument *argument, int axis) {
    if (axis == argument->dense_axis) return 1;
    return tensor.shape[axis] == 1 || is_empty(tensor, argument->rank) ? 0 : tensor.strides[axis];
}

/* Checks */

static int check_layout(view tensor, int position) {
    const struct argument *argument = &ARGUMENTS[position];
    for (int axis = 0; axis < argument->rank; axis++) {
        if (tensor.shape[axis] < 0) return refusal(position, MALFORMED);
        if (!argument->wide && tensor.shape[axis] > LONGEST_NARROW_AXIS) return refusal(position, TOO_WIDE);
        if (argument->aligned && tensor.shape[axis] > INT32_MAX) return refusal(position, UNALIGNED);
    }
    if (is_empty(tensor, argument->rank)) return 0;
    if (!tensor.address || tensor.address % argument->itemsize) return refusal(position, MALFORMED);
    /* A double cannot wrap, and is exact for any size that memory has. */
    double reach = 0;
    for (int axis = 0; axis < argument->rank; axis++) {
        if (tensor.shape[axis] == 1) continue;
        if (axis == argument->dense_axis && tensor.strides[axis] != 1) return refusal(position, NOT_DENSE);
        reach += (double)(tensor.shape[axis] - 1) * (double)magnitude(tensor.strides[axis]);
    }
    if (reach * argument->itemsize >= 0x1p60) return refusal(position, MALFORMED);
    for (int axis = 0; argument->aligned && axis < argument->rank; axis++) {
        int64_t bytes = axis == argument->dense_axis ? 0 : passed_stride(tensor, argument, axis) * argument->itemsize;
        if (tensor.address % 16 || bytes % 16 || bytes < 0 || bytes >> 40) return refusal(position, UNALIGNED);
    }
    return !argument->wide && reach >= 0x1p31 ? refusal(position, TOO_WIDE) : 0;
}

/* Whether each stride is longer than all that the shorter ones reach together, so that no element repeats. */
static int is_nested(view tensor, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        uint64_t stride = magnitude(tensor.strides[axis]), covered = 0;
        for (int other = 0; other < rank; other++)
            if (other != axis && magnitude(tensor.strides[other]) <= stride)
                covered += (uint64_t)(tensor.shape[other] - 1) * magnitude(tensor.strides[other]);
        if (tensor.shape[axis] > 1 && stride <= covered) return 0;
    }
    return 1;
}

static int is_same_view(view first, view second, int rank) {
    if (is_empty(first, rank) && is_empty(second, rank)) return 1;
    for (int axis = 0; axis < rank; axis++) {
        if (first.shape[axis] != second.shape[axis]) return 0;
        if (first.shape[axis] > 1 && first.strides[axis] != second.strides[axis]) return 0;
    }
    return first.address == second.address;
}

static span span_of(view tensor, int position) {
    const struct argument *argument = &ARGUMENTS[position];
    span found = {tensor, tensor.address, tensor.address + argument->itemsize, position};
    for (int axis = 0; axis < argument->rank; axis++) {
        int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * argument->itemsize;
        *(reach < 0 ? &found.low : &found.high) += (uint64_t)reach;
    }
    return found;
}

/* The bytes of one dense row. `period` becomes a common divisor of the distances between rows. */
static uint64_t row_bytes(const span *of, uint64_t *period) {
    const struct argument *argument = &ARGUMENTS[of->argument];
    uint64_t row = argument->itemsize;
    for (int axis = 0; axis < argument->rank; axis++) {
        if (of->tensor.shape[axis] == 1) continue;
        if (of->tensor.strides[axis] == 1) {
            row += (uint64_t)(of->tensor.shape[axis] - 1) * argument->itemsize;
            continue;
        }
        for (uint64_t rest = magnitude(of->tensor.strides[axis]) * argument->itemsize; rest;) {
            uint64_t next = *period % rest;
            *period = rest;
            rest = next;
        }
    }
    return row;
}

/* Spans may meet with no element in common, as those of a matrix's left and right halves do. */
static int interleave(const span *first, const span *second) {
    uint64_t period = 0;
    uint64_t first_row = row_bytes(first, &period);
    uint64_t second_row = row_bytes(second, &period);
    if (!period) return 0;
    uint64_t gap = (second->tensor.address % period + period - first->tensor.address % period) % period;
    return gap >= first_row && gap + second_row <= period;
}

static int by_start(const void *first, const void *second) {
    uint64_t a = ((const span *)first)->low, b = ((const span *)second)->low;
    return (a > b) - (a < b);
}

static int check_overlap(span *spans, size_t count) {
    qsort(spans, count, sizeof *spans, by_start);
    for (span *first = spans; first < spans + count; first++)
        for (span *second = first + 1; second < spans + count && second->low < first->high; second++) {
            const span *output = ARGUMENTS[first->argument].written ? first : second;
            if (ARGUMENTS[output->argument].written && !interleave(first, second))
                return refusal(output->argument, OVERLAPS);
        }
    return 0;
}

static int check_members(const value *values, int position, span *spans, size_t *count) {
    const struct argument *argument = &ARGUMENTS[position];
    if (argument->same_as >= 0 && values[argument->same_as].count != values[position].count)
        return refusal(position, NOT_THE_SAME);
    for (int64_t index = 0; index < values[position].count; index++) {
        view tensor = member(values, position, index);
        TRY(check_layout(tensor, position));
        if (argument->same_as >= 0) {
            if (!is_same_view(member(values, argument->same_as, index), tensor, argument->rank))
                return refusal(position, NOT_THE_SAME);
        } else if (!is_empty(tensor, argument->rank)) {
            if (argument->written && !is_nested(tensor, argument->rank)) return refusal(position, OVERLAPS);
            spans[(*count)++] = span_of(tensor, position);
        }
    }
    return 0;
}

static int check(const value *values) {
    size_t most = 0, count = 0;
    for (int position = 0; position < ARGUMENT_COUNT; position++) {
        if (values[position].count < 0 || (values[position].count && !values[position].data))
            return refusal(position, MALFORMED);
        most += (size_t)values[position].count;
    }
    span few[ARGUMENT_COUNT + 1];
    span *spans = most <= ARGUMENT_COUNT ? few : malloc(most * sizeof *spans);
    if (!spans) return CUDA_ERROR_OUT_OF_MEMORY;
    int status = 0;
    for (int position = 0; position < ARGUMENT_COUNT && !status; position++)
        status = check_members(values, position, spans, &count);
    if (!status) status = check_overlap(spans, count);
    if (spans != few) free(spans);
    return status;
}

/* Loading */

static CUlaunchConfig configuration(const int64_t *programs, CUlaunchAttribute *attributes, int may_overlap) {
    CUlaunchConfig config;
    memset(&config, 0, sizeof config);
    memset(attributes, 0, 3 * sizeof *attributes);
    config.gridDimX = (unsigned)(programs[0] * CLUSTER);
    config.gridDimY = (unsigned)programs[1];
    config.gridDimZ = (unsigned)programs[2];
    config.blockDimX = THREADS;
    config.blockDimY = config.blockDimZ = 1;
    config.sharedMemBytes = SHARED_BYTES;
    config.attrs = attributes;
    if (CLUSTER > 1) {
        CUlaunchAttribute *cluster = &attributes[config.numAttrs++];
        cluster->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        cluster->value.clusterDim.x = CLUSTER;
        cluster->value.clusterDim.y = cluster->value.clusterDim.z = 1;
    }
    if (may_overlap) {
        CUlaunchAttribute *overlap = &attributes[config.numAttrs++];
        overlap->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap->value.programmaticStreamSerializationAllowed = 1;
    }
    if (COOPERATIVE) {
        CUlaunchAttribute *together = &attributes[config.numAttrs++];
        together->id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        together->value.cooperative = 1;
    }
    return config;
}

static int count_resident(loaded *kernel) {
    int programs = 0;
    if (CLUSTER == 1) {
        TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(&programs, kernel->function, THREADS, SHARED_BYTES));
        programs *= (int)kernel->sms;
    } else {
        CUlaunchAttribute attributes[3];
        CUlaunchConfig config = configuration((int64_t[]){kernel->sms, 1, 1}, attributes, 0);
        TRY(cuOccupancyMaxActiveClusters(&programs, kernel->function, &config));
    }
    if (programs < 1) return -DOES_NOT_FIT;
    /* The driver gives a whole SM to each block that uses tensor memory, so it has counted only the SMs that serve. */
    if (USES_TMEM && !COOPERATIVE) programs *= BLOCKS_PER_SM;
    kernel->resident = greatest(1, least(programs, (int64_t)kernel->sms * BLOCKS_PER_SM / CLUSTER));
    return 0;
}

/* A tensor map cannot be empty, so that of an empty tensor points here. */
static int make_scratch(loaded *kernel) {
    CUstream side;
    TRY(cuMemAlloc(&kernel->scratch, 2 * SCRATCH_STORE_OFFSET));
    TRY(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
    int status = cuMemsetD8Async(kernel->scratch, 0, 2 * SCRATCH_STORE_OFFSET, side);
    if (!status) status = cuStreamSynchronize(side);
    cuStreamDestroy(side);
    return status;
}

static int load(loaded *kernel) {
    CUdevice device;
    CUmodule module;
    int major, minor, version;
    TRY(cuCtxGetDevice(&device));
    TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    TRY(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    if (major != CAPABILITY_MAJOR || minor != CAPABILITY_MINOR) return -WRONG_GPU;
    TRY(cuDriverGetVersion(&version));
    kernel->mends_maps = version <= LAST_MISLABELLING_DRIVER;
    TRY(cuModuleLoadData(&module, CUBIN));
    TRY(cuModuleGetFunction(&kernel->function, module, ENTRY));
    TRY(cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, SHARED_BYTES));
    TRY(count_resident(kernel));
    return MAP_COUNT ? make_scratch(kernel) : 0;
}

/* The context must be current. Two threads may both load the kernel, which only wastes a little memory. */
static int find_loaded(CUcontext context, const loaded **found) {
    /* A destroyed context's handle may be given to a new one, with other modules or other SMs. */
    unsigned long long id;
    CUdevResource resource;
    memset(&resource, 0, sizeof resource);
    TRY(cuCtxGetId(context, &id));
    TRY(cuCtxGetDevResource(context, &resource, CU_DEV_RESOURCE_TYPE_SM));
    for (const loaded *each = atomic_load(&all_loaded); each; each = each->next)
        if (each->context == context && each->context_id == id && each->sms == resource.sm.smCount) {
            *found = each;
            return 0;
        }
    loaded *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return CUDA_ERROR_OUT_OF_MEMORY;
    kernel->context = context;
    kernel->context_id = id;
    kernel->sms = resource.sm.smCount;
    /* This lets set-up calls through while a graph is being captured. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    int status = load(kernel);
    cuThreadExchangeStreamCaptureMode(&mode);
    if (status) {
        free(kernel);
        return status;
    }
    kernel->next = atomic_load(&all_loaded);
    while (!atomic_compare_exchange_weak(&all_loaded, &kernel->next, kernel)) continue;
    *found = kernel;
    return 0;
}

/* Parameters */

static int encode_map(CUtensorMap *map, const struct recipe *recipe, view tensor, int position, const loaded *kernel) {
    const struct argument *argument = &ARGUMENTS[position];
    /* The driver counts axes from the dense one. */
    cuuint64_t extents[5] = {0}, steps[5] = {0}, bytes = argument->itemsize;
    int rank = recipe->rank;
    for (int axis = 0; axis < rank; axis++) {
        extents[axis] = (cuuint64_t)tensor.shape[recipe->axes[axis]];
        steps[axis] = (cuuint64_t)passed_stride(tensor, argument, recipe->axes[axis]) * argument->itemsize;
        bytes += (extents[axis] - 1) * steps[axis];
    }
    if (recipe->merged) {
        cuuint64_t own = (extents[rank - 1] - 1) * steps[rank - 1], others = 0;
        for (int axis = 0; axis < argument->rank; axis++)
            if (recipe->merged >> axis & 1)
                others += (cuuint64_t)((tensor.shape[axis] - 1) * passed_stride(tensor, argument, axis));
        others *= argument->itemsize;
        extents[rank - 1] = (own + others) / 16 + 1;
        steps[rank - 1] = 16;
        bytes += others;
    }
    /* A store overwrites up to the next 16 bytes, so the kernel writes the rest of each row itself. */
    if (recipe->stores) extents[0] -= extents[0] % (16 / argument->itemsize);
    if (recipe->bounded >= 0) {
        /* Two more axes let the hardware clip this one at an end that the kernel chooses. */
        cuuint64_t extent = extents[recipe->bounded], step = steps[recipe->bounded];
        cuuint64_t units = (extent + BOUND_UNIT - 1) / BOUND_UNIT;
        extents[recipe->bounded] = units * BOUND_UNIT;
        extents[rank] = extent + 1;
        steps[rank++] = step;
        extents[rank] = BOUND_UNIT + 1;
        steps[rank++] = UINT64_MAX / BOUND_UNIT + 1 - units * step;
    }
    int is_hollow = is_empty(tensor, argument->rank);
    for (int axis = 0; axis < rank; axis++) is_hollow |= !extents[axis];
    if (is_hollow) {
        tensor.address = kernel->scratch + (recipe->stores ? SCRATCH_STORE_OFFSET : 0);
        bytes = SCRATCH_BYTES;
        for (int axis = 0; axis < rank; axis++) {
            extents[axis] = axis ? 1 : SCRATCH_BYTES / argument->itemsize;
            steps[axis] = SCRATCH_BYTES;
        }
    }
    int streams = recipe->may_stream && bytes >= STREAMED_BYTES;
    TRY(cuTensorMapEncodeTiled(map, (CUtensorMapDataType)recipe->type, (cuuint32_t)rank,
                               (void *)(uintptr_t)tensor.address, extents, steps + 1, recipe->box, recipe->element_steps,
                               CU_TENSOR_MAP_INTERLEAVE_NONE, (CUtensorMapSwizzle)recipe->swizzle,
                               streams ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    /* Such a driver can set a bit in a small tensor's map that can fault on Blackwell. */
    if (kernel->mends_maps && bytes < MISLABELLED_BYTES) map->opaque[1] &= ~((cuuint64_t)1 << 21);
    return 0;
}

/* A row for each member: its address, its extents and its strides. The caller frees `table` even after a failure. */
static int upload_table(CUdeviceptr *table, const value *values, int position, CUstream stream) {
    const struct argument *argument = &ARGUMENTS[position];
    CUstreamCaptureStatus capture;
    TRY(cuStreamIsCapturing(stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return -LIST_IN_CAPTURE;
    size_t width = 1 + 2 * (size_t)argument->rank;
    size_t bytes = (size_t)greatest(values[position].count, 1) * width * sizeof(int64_t);
    int64_t *rows = calloc(1, bytes);
    if (!rows) return CUDA_ERROR_OUT_OF_MEMORY;
    for (int64_t index = 0; index < values[position].count; index++) {
        view tensor = member(values, position, index);
        int64_t *row = rows + (size_t)index * width;
        row[0] = (int64_t)tensor.address;
        for (int axis = 0; axis < argument->rank; axis++) {
            row[1 + axis] = tensor.shape[axis];
            row[1 + argument->rank + axis] = passed_stride(tensor, argument, axis);
        }
    }
    int status = cuMemAllocAsync(table, bytes, stream);
    /* The driver has staged pageable memory by the time this returns. */
    if (!status) status = cuMemcpyHtoDAsync(*table, rows, bytes, stream);
    free(rows);
    return status;
}

static int enqueue(const loaded *kernel, const value *values, const int64_t *programs, CUdeviceptr *tables,
                   CUstream stream) {
    _Alignas(128) CUtensorMap maps[MAP_COUNT + 1];
    /* Hosts are little-endian, so a narrower parameter is the start of its word. */
    int64_t words[PARAMETER_COUNT + 1];
    void *pointers[PARAMETER_COUNT + 1];
    for (int index = 0; index < PARAMETER_COUNT; index++) {
        const struct parameter *parameter = &PARAMETERS[index];
        int position = parameter->argument, detail = parameter->detail;
        pointers[index] = &words[index];
        switch (parameter->kind) {
        case POINTER:
            words[index] = (int64_t)member(values, position, 0).address;
            break;
        case SIZE:
            words[index] = member(values, position, 0).shape[detail];
            break;
        case STRIDE:
            words[index] = passed_stride(member(values, position, 0), &ARGUMENTS[position], detail);
            break;
        case SCALAR:
            memcpy(&words[index], values[position].data, ARGUMENTS[position].itemsize);
            break;
        case LENGTH:
            words[index] = values[position].count;
            break;
        case TABLE:
            TRY(upload_table(&tables[position], values, position, stream));
            pointers[index] = &tables[position];
            break;
        case WORKSPACE:
            /* It takes the place after the last argument's table. */
            TRY(cuMemAllocAsync(&tables[ARGUMENT_COUNT], WORKSPACE_BYTES + programs[0] * PROGRAM_SCRATCH_BYTES, stream));
            TRY(cuMemsetD8Async(tables[ARGUMENT_COUNT], 0, WORKSPACE_BYTES, stream));
            pointers[index] = &tables[ARGUMENT_COUNT];
            break;
        case MAP:
            TRY(encode_map(&maps[detail], &RECIPES[detail], member(values, position, 0), position, kernel));
            pointers[index] = &maps[detail];
            break;
        }
    }
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = configuration(programs, attributes, DEPENDENT);
    config.hStream = stream;
    return cuLaunchKernelEx(&config, kernel->function, pointers, NULL);
}

/* `work` counts the programs that have something to do. It serves if there is no `grid`. */
static int launch_in(CUcontext context, CUstream stream, const value *values, const int64_t *grid, int64_t work) {
    const loaded *kernel;
    TRY(find_loaded(context, &kernel));
    int64_t chosen[3] = {least(work, PERSISTENT ? kernel->resident : INT32_MAX / CLUSTER), 1, 1};
    const bool is_limited = COOPERATIVE || PROGRAM_SCRATCH_BYTES;
    if (grid && is_limited) chosen[0] = least(grid[0], kernel->resident);
    if (PROGRAM_SCRATCH_BYTES) chosen[0] = least(chosen[0], MOST_SHARING_PROGRAMS);
    const int64_t *programs = grid && !is_limited ? grid : chosen;
    if (programs[0] <= 0 || !programs[1] || !programs[2]) return 0;
    CUdeviceptr tables[ARGUMENT_COUNT + 1] = {0};
    int status = enqueue(kernel, values, programs, tables, stream);
    for (int position = 0; position <= ARGUMENT_COUNT; position++)
        if (tables[position]) cuMemFreeAsync(tables[position], stream);
    return status;
}

static int launch(CUstream stream, const value *values, const int64_t *grid, int64_t work) {
    if (grid && (grid[0] > INT32_MAX / CLUSTER || grid[1] > 65535 || grid[2] > 65535)) return -GRID_TOO_LARGE;
    CUcontext context, popped;
    /* A default stream belongs to the current context. */
    TRY(cuStreamGetCtx(stream, &context));
    TRY(cuCtxPushCurrent(context));
    int status = launch_in(context, stream, values, grid, work);
    cuCtxPopCurrent(&popped);
    return status;
}

static const char *error_text(int status) {
    const char *text = NULL;
    int known = (int)(sizeof ERRORS / sizeof *ERRORS);
    if (status < 0) return status > -known ? ERRORS[-status] : "unknown error";
    return cuGetErrorString((CUresult)status, &text) || !text ? "unknown error" : text;
}

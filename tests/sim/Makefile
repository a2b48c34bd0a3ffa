# Builds the simulated GPU and the scenario programs into OUT. See docs/dev/simulator.md.
OUT ?= ../../target/sim
override OUT := $(abspath $(OUT))
SCENARIOS := ../scenarios

CC = gcc
NM ?= nm
OBJCOPY ?= objcopy
STRIP ?= strip
IS_ARM := $(filter aarch64%,$(shell $(CC) -dumpmachine))
# What makes unwinding hardest among the ways in which each processor's distributions build.
FRAMES := $(if $(IS_ARM),-mbranch-protection=pac-ret,-fomit-frame-pointer)
# These are written in x86-64's assembly, or need a later glibc than the one that aarch64's are built with.
UNPORTED := $(if $(IS_ARM),awkward_starts own_signals \
	$(addprefix faults/,children failing_calls.so looping_wait mid_call obstacles overflow pid_reuse workload))
COMMON_FLAGS := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -pthread $(FRAMES) -Iinclude
# Every internal call keeps its frame, so that stacks run several frames deep inside the libraries.
LIBRARY_FLAGS := $(COMMON_FLAGS) -O1 -Icommon -fPIC -fvisibility=hidden -fno-inline-functions-called-once
PROGRAM_FLAGS := $(COMMON_FLAGS) -O2 -g -I$(SCENARIOS) -L$(OUT)/lib -Wl,--as-needed
LINK_LIBRARY = $(CC) -shared -s -pthread -Wl,-soname,$(@F),-Bsymbolic-functions,-z,defs -o $@ $^ -ldl
SHARED_RUNTIME := -l:libcudart.so.13 -l:libcuda.so.1 -ldl -lrt
STATIC_RUNTIME := -l:libcudart_static.a -ldl

HEADERS := Makefile $(wildcard include/* common/*.h driver/*.h runtime/*.h nccl/*.h)
PROGRAM_NEEDS := Makefile $(wildcard include/* $(SCENARIOS)/*.h)
objects = $(patsubst %.c,$(OUT)/obj/%.o,$(filter-out %/exports.c,$(wildcard $(1)/*.c)))
DRIVER := $(call objects,driver) $(call objects,common)
RUNTIME := $(call objects,runtime) $(call objects,common)

LIBRARIES := $(addprefix $(OUT)/,lib/libcuda.so.1 lib-cmp/libcuda.so.1 lib/libcudart.so.13 lib/libcudart_static.a \
	lib/libnvidia-ptxjitcompiler.so.1 lib/libnccl.so.2 lib-nvml/libnvidia-ml.so.1)
PROGRAMS := $(patsubst $(SCENARIOS)/%.c,$(OUT)/bin/%,$(wildcard $(SCENARIOS)/*.c $(SCENARIOS)/*/*.c))
VARIANTS := $(addprefix $(OUT)/bin/,nccl_calls endless_kernel_static endless_kernel_stripped launch_styles_stripped \
	two_runtimes_static.so two_runtimes_shared.so lifecycle_constructor.so faults/unwinding bounds/constants.so \
	faults/failing_calls.so)
SCRIPTS := $(patsubst $(SCENARIOS)/%,$(OUT)/bin/%,$(wildcard $(SCENARIOS)/*/*.py)) \
	$(OUT)/bin/trouble/gpu.py $(OUT)/bin/healthy/gpu.py

.PHONY: all mpi
.DELETE_ON_ERROR:
all: $(OUT)/bin/job $(LIBRARIES) $(SCRIPTS) \
	$(filter-out $(addprefix $(OUT)/bin/,plugins/% $(UNPORTED)),$(PROGRAMS) $(VARIANTS))
mpi: $(OUT)/bin/mpi/allreduce

$(OUT)/obj/%.o: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_FLAGS) -c -o $@ $<

$(OUT)/obj/driver/exports-cmp.o: driver/exports.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_FLAGS) -DSIM_PROLOGUE_CMP -c -o $@ $<

$(OUT)/obj/runtime/exports-static.o: runtime/exports.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_FLAGS) -DSIM_STATIC -c -o $@ $<

$(OUT)/lib/libcuda.so.1: $(DRIVER) $(OUT)/obj/driver/exports.o
$(OUT)/lib-cmp/libcuda.so.1: $(DRIVER) $(OUT)/obj/driver/exports-cmp.o
$(OUT)/lib/libcudart.so.13: $(RUNTIME) $(OUT)/obj/runtime/exports.o
$(OUT)/lib/libnvidia-ptxjitcompiler.so.1: $(call objects,jit)
$(OUT)/lib/libnccl.so.2: $(call objects,nccl) $(call objects,common) $(OUT)/obj/nccl/exports.o $(OUT)/lib/libcuda.so.1
$(OUT)/lib-nvml/libnvidia-ml.so.1: $(call objects,nvml)
$(filter-out %.a,$(LIBRARIES)):
	@mkdir -p $(@D)
	$(LINK_LIBRARY)

# As in NVIDIA's archive, everything but the API goes by a meaningless name.
$(OUT)/lib/libcudart_static.a: $(RUNTIME) $(OUT)/obj/runtime/exports-static.o
	@mkdir -p $(@D)
	$(LD) -r -o $(OUT)/obj/cudart.o $^
	$(NM) --defined-only $(OUT)/obj/cudart.o | awk '$$3 !~ /^((__)?cuda|[.$$])/ && !seen[$$3]++ \
		{ printf "%s libcudart_static_%040x\n", $$3, NR }' > $(OUT)/obj/cudart.names
	$(OBJCOPY) --redefine-syms=$(OUT)/obj/cudart.names $(OUT)/obj/cudart.o
	$(AR) rcs $@ $(OUT)/obj/cudart.o

# Programs depend on the shared libraries only for their existence, and link just those that they call.
$(OUT)/bin/%: $(SCENARIOS)/%.c $(PROGRAM_NEEDS) | $(LIBRARIES)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $(abspath $<) $(SHARED_RUNTIME)

$(OUT)/bin/endless_kernel_static: $(SCENARIOS)/endless_kernel.c $(PROGRAM_NEEDS) $(OUT)/lib/libcudart_static.a
$(OUT)/bin/two_runtimes: $(SCENARIOS)/two_runtimes.c $(PROGRAM_NEEDS) $(OUT)/lib/libcudart_static.a
$(OUT)/bin/endless_kernel_static $(OUT)/bin/two_runtimes:
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $(abspath $(filter %.c,$^)) $(STATIC_RUNTIME)

$(OUT)/bin/%: $(SCENARIOS)/%.cpp Makefile
	@mkdir -p $(@D)
	$(CXX) -O2 -g -Wall -Wextra -Werror -pthread -o $@ $(abspath $<)

$(OUT)/bin/faults/failing_calls.so: $(SCENARIOS)/plugins/failing_calls.c $(PROGRAM_NEEDS)
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -shared -fPIC -o $@ $(abspath $<)

$(OUT)/bin/tools/gpu_status: SHARED_RUNTIME := -L$(OUT)/lib-nvml -l:libnvidia-ml.so.1

$(OUT)/bin/endless_kernel_stripped: $(OUT)/bin/endless_kernel_static
$(OUT)/bin/launch_styles_stripped: $(OUT)/bin/launch_styles
$(OUT)/bin/endless_kernel_stripped $(OUT)/bin/launch_styles_stripped:
	$(STRIP) -o $@ $<

$(OUT)/bin/two_runtimes_static.so: $(SCENARIOS)/plugins/two_runtimes.c $(PROGRAM_NEEDS) $(OUT)/lib/libcudart_static.a
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -shared -fPIC -o $@ $(abspath $<) $(STATIC_RUNTIME)

$(OUT)/bin/two_runtimes_shared.so: $(SCENARIOS)/plugins/two_runtimes.c $(PROGRAM_NEEDS) | $(LIBRARIES)
$(OUT)/bin/lifecycle_constructor.so: $(SCENARIOS)/plugins/constructor.c $(PROGRAM_NEEDS) | $(LIBRARIES)
$(OUT)/bin/bounds/constants.so: $(SCENARIOS)/plugins/constants.c $(PROGRAM_NEEDS) | $(LIBRARIES)
$(OUT)/bin/two_runtimes_shared.so $(OUT)/bin/lifecycle_constructor.so $(OUT)/bin/bounds/constants.so:
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -shared -fPIC -o $@ $(abspath $(filter %.c,$^)) $(SHARED_RUNTIME)

$(OUT)/bin/nccl_calls: checks/nccl_calls.c $(PROGRAM_NEEDS) | $(LIBRARIES)
$(OUT)/bin/mpi/allreduce: ../real/mpi/allreduce.c $(PROGRAM_NEEDS) | $(LIBRARIES)
$(OUT)/bin/mpi/allreduce: private CC = mpicc
$(OUT)/bin/job: ../real/mpi/allreduce.c mpi/mpi.h $(PROGRAM_NEEDS) | $(LIBRARIES)
$(OUT)/bin/job: private PROGRAM_FLAGS += -Impi
$(OUT)/bin/nccl_calls $(OUT)/bin/mpi/allreduce $(OUT)/bin/job:
	@mkdir -p $(@D)
	$(CC) $(PROGRAM_FLAGS) -o $@ $(abspath $(filter %.c,$^)) -l:libnccl.so.2 $(SHARED_RUNTIME) -Wl,-rpath-link,$(OUT)/lib

# Copied, so that a user who cannot read the checkout can run them.
$(OUT)/bin/%.py: $(SCENARIOS)/%.py
	@install -D -m 644 $< $@

$(OUT)/bin/%/gpu.py: $(SCENARIOS)/gpu.py
	@install -D -m 644 $< $@

ifdef REAL
include full/full.mk
endif

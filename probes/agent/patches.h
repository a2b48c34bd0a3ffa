/* Writes the recorder's patches into libraries whose code has not yet run. */
#pragma once

/* Images stay for good, since a call may outlast its library. */
struct image {
	struct image *next;
	u64 bias, bytes;
	u8 code[];
};

/* The loader's lock guards these. */
static struct image *images;
/* How many libraries each of the loader's namespaces had at the last look. Later ones are new. */
enum { MAX_NAMESPACES = 16 };
static u32 library_counts[MAX_NAMESPACES];

static const struct r_debug *first_namespace;

/* A program that refers to `_r_debug` has a copy, which the loader does not keep up to date. */
static void find_namespaces(void)
{
	first_namespace = &_r_debug;
	for (const Elf64_Dyn *entry = _r_debug.r_map->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_DEBUG && entry->d_un.d_ptr)
			first_namespace = (const struct r_debug *)entry->d_un.d_ptr;
	}
}

/* glibc 2.35 added a list of the namespaces that dlmopen makes. */
static const struct r_debug *next_namespace(const struct r_debug *space)
{
	return space->r_version >= 2 ? *(const struct r_debug *const *)(space + 1) : NULL;
}

#define FOR_EACH_NAMESPACE(space, index)                                                                               \
	const struct r_debug *space = first_namespace;                                                                 \
	for (int index = 0; space && index < MAX_NAMESPACES; space = next_namespace(space), index++)

static bool is_loader_at_work(void)
{
	FOR_EACH_NAMESPACE(space, index) {
		if (space->r_state != RT_CONSISTENT)
			return true;
	}
	return false;
}

static bool is_new_library(u64 bias)
{
	FOR_EACH_NAMESPACE(space, index) {
		u32 count = 0;

		for (const struct link_map *library = space->r_map; library; library = library->l_next) {
			if (count++ >= library_counts[index] && library->l_addr == bias)
				return true;
		}
	}
	return false;
}

/* Says whether any count differs from the last look's. With `remember`, this becomes the last look. */
static bool count_libraries(bool remember)
{
	bool has_changed = false;

	FOR_EACH_NAMESPACE(space, index) {
		u32 count = 0;

		for (const struct link_map *library = space->r_map; library; library = library->l_next)
			count++;
		has_changed |= count != library_counts[index];
		if (remember)
			library_counts[index] = count;
	}
	return has_changed;
}

static const struct patch *patches_of(const struct module *module)
{
	return (const struct patch *)(module + 1);
}

static const struct reference *references_of(const struct module *module)
{
	return (const struct reference *)(patches_of(module) + module->patches);
}

static u8 *template_of(const struct module *module)
{
	return (u8 *)(references_of(module) + module->references);
}

static const struct module *next_module(const struct module *module)
{
	return (const struct module *)(template_of(module) + module->image_bytes);
}

/* Completes the module's template for an image at `code`. False if something would be out of reach from there. */
static bool link_template(const struct module *module, u64 code)
{
	const struct reference *references = references_of(module);
	const struct patch *patches = patches_of(module);
	u8 *template = template_of(module), jump[MAX_JUMP_BYTES];
	bool reaches = true;

	*(u64 *)template = (u64)wrapper;
	for (u32 i = 0; i < module->patches; i++)
		reaches &= make_jump(jump, &patches[i], code + patches[i].stub) != 0;
	for (u32 i = 0; i < module->references; i++)
		reaches &= put_reference(template + references[i].at, code + references[i].next, references[i].target);
	return reaches;
}

/* A library that is loaded again at its old address takes its old image. */
static struct image *find_image(const struct module *module)
{
	for (struct image *image = images; image; image = image->next) {
		if (image->bias == module->bias && image->bytes == module->image_bytes &&
		    link_template(module, (u64)image->code) && are_equal(image->code, template_of(module), image->bytes))
			return image;
	}
	return NULL;
}

/* Tries the kernel's own choice of address, and then hints from the recorder's downwards. Returns an error number. */
static int add_image(const struct module *module)
{
	u64 len = (sizeof(struct image) + module->image_bytes + LARGEST_PAGE - 1) & -LARGEST_PAGE;

	for (u64 below = 0; below < module->free_end && below < 1ul << 31; below = below ? below + below / 2 + PAGE : len) {
		struct image *image = map(below ? (module->free_end - below) & -LARGEST_PAGE : 0, len, MAP_PRIVATE | MAP_ANONYMOUS, -1);
		long failed = 0;

		if (!image)
			return ENOMEM;
		if (link_template(module, (u64)image->code)) {
			*image = (struct image){ images, module->bias, module->image_bytes };
			copy(image->code, template_of(module), module->image_bytes);
			publish_code(image->code, module->image_bytes);
			failed = SYS(mprotect, image, len, PROT_READ | PROT_EXEC);
			if (!failed) {
				STORE(images, image);
				return 0;
			}
		}
		SYS(munmap, image, len);
		if (failed)
			return -failed;
	}
	return ERANGE;
}

static bool has_jump(const struct patch *patch, const struct image *image)
{
	u8 jump[MAX_JUMP_BYTES];

	return are_equal((const void *)patch->address, jump, make_jump(jump, patch, (u64)image->code + patch->stub));
}

/* A forked child is offered the patches that it has inherited. */
static bool is_patched(const struct module *module, const struct image *image)
{
	const struct patch *patches = patches_of(module);

	for (u32 i = 0; image && i < module->patches; i++) {
		if (has_jump(&patches[i], image))
			return true;
	}
	return false;
}

/* The whole mapping changes its protection, since a split mapping misleads other tools. It stays executable throughout,
 * so a policy that forbids writable code refuses the first step, and never the way back. */
static struct outcome patch_module(const struct module *module, bool may_be_new)
{
	u64 len = module->code_end - module->code_start;
	const struct patch *patches = patches_of(module);
	struct image *image = find_image(module);
	struct outcome outcome = { 0 };

	if (!(may_be_new && is_new_library(module->bias))) {
		/* Another thread may have unloaded it. */
		bool is_there = image && is_page_readable(page_of(patches[0].address));

		return (struct outcome){ is_there && is_patched(module, image) ? 0 : ESTALE };
	}
	if (!image) {
		outcome.error = add_image(module);
		image = images;
	}
	if (!outcome.error)
		outcome.error = -SYS(mprotect, module->code_start, len, PROT_READ | PROT_WRITE | PROT_EXEC);
	if (outcome.error)
		return outcome;
	for (u32 i = 0; i < module->patches; i++) {
		u8 *at = (u8 *)patches[i].address;

		if (are_equal(at, patches[i].original, patches[i].len))
			publish_code(at, make_jump(at, &patches[i], (u64)image->code + patches[i].stub));
		else if (!has_jump(&patches[i], image))
			outcome.changed++;
	}
	SYS(mprotect, module->code_start, len, module->protection);
	return outcome;
}

// The Python face of the CPU backend. _native.pyi documents it.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>
#include <structmember.h>

#include <cstring>
#include <new>

#include "memory.h"
#include "threads.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

constexpr Py_ssize_t MAX_STRUCT_BYTES = 8192;
constexpr Py_ssize_t LONG_COPY_BYTES = 256 << 10;

using Function = void (*)(const void*);

void* library;  // this extension, for dlsym
PyTypeObject* commandType;

// Runs `work` and gives what a Python function should return.
template <class Work> PyObject* run(bool releaseGil, Work work) {
    bool failed = false;
    PyThreadState* state = releaseGil ? PyEval_SaveThread() : nullptr;
    try {
        work();
    } catch (const std::bad_alloc&) {
        failed = true;
    }
    if (releaseGil) PyEval_RestoreThread(state);
    if (failed) return PyErr_Format(PyExc_MemoryError, "out of memory for a CPU kernel's workspace");
    Py_RETURN_NONE;
}

struct Command {
    PyObject_VAR_HEAD  // the size is the tail's
    vectorcallfunc call;
    Function function;
    Py_ssize_t headBytes;
    bool releaseGil;
    char tail[1];

    bool accepts(PyObject* head) const {
        if (PyBytes_Check(head) && PyBytes_GET_SIZE(head) == headBytes) return true;
        PyErr_Format(PyExc_ValueError, "this command takes a head of %zd bytes, not %R", headBytes, head);
        return false;
    }

    Py_ssize_t structBytes() const { return headBytes + ob_base.ob_size; }

    void assemble(char* to, PyObject* head) const {
        std::memcpy(to, PyBytes_AS_STRING(head), headBytes);
        std::memcpy(to + headBytes, tail, ob_base.ob_size);
    }
};

PyObject* callCommand(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
    const Command& command = *reinterpret_cast<Command*>(self);
    if (PyVectorcall_NARGS(count) != 1 || keywords) return PyErr_Format(PyExc_TypeError, "a command takes its head");
    if (!command.accepts(args[0])) return nullptr;
    alignas(64) char arguments[MAX_STRUCT_BYTES];
    command.assemble(arguments, args[0]);
    return run(command.releaseGil, [&] { command.function(arguments); });
}

PyObject* newCommand(PyTypeObject* type, PyObject* args, PyObject*) {
    const char *symbol, *tail;
    Py_ssize_t headBytes, tailBytes;
    int releaseGil;
    unsigned long long loaded = 0;
    if (!PyArg_ParseTuple(args, "sny#p|K", &symbol, &headBytes, &tail, &tailBytes, &releaseGil, &loaded)) return nullptr;
    void* holder = loaded ? reinterpret_cast<void*>(loaded) : library;
    char sizeSymbol[256];
    PyOS_snprintf(sizeSymbol, sizeof sizeSymbol, "%s_bytes", symbol);
    void* function = dlsym(holder, symbol);
    const auto* bytes = static_cast<const long long*>(dlsym(holder, sizeSymbol));
    if (!function || !bytes) return PyErr_Format(PyExc_LookupError, "the extension has no kernel %s", symbol);
    if (headBytes < 0 || *bytes - tailBytes != headBytes || *bytes > MAX_STRUCT_BYTES)
        return PyErr_Format(PyExc_LookupError, "%s takes a struct of %lld bytes (the limit is %zd), not %zd + %zd",
                            symbol, *bytes, MAX_STRUCT_BYTES, headBytes, tailBytes);
    PyObject* self = type->tp_alloc(type, tailBytes);
    if (!self) return nullptr;
    Command& command = *reinterpret_cast<Command*>(self);
    command.call = callCommand;
    command.function = reinterpret_cast<Function>(function);
    command.headBytes = headBytes;
    command.releaseGil = releaseGil;
    std::memcpy(command.tail, tail, tailBytes);
    return self;
}

// The start of one command in a list. Its struct follows, and then the next step.
struct Step {
    Function function;
    Py_ssize_t bytes;
};

// A word of the steps that each call sets to one of its addresses plus an offset.
struct Place {
    Py_ssize_t at, address, offset;
};

struct CommandList {
    PyObject_VAR_HEAD  // the size is that of `memory`
    Py_ssize_t placeCount;
    alignas(Step) char memory[1];  // the places, then the steps

    Place* places() { return reinterpret_cast<Place*>(memory); }
    char* steps() { return memory + placeCount * sizeof(Place); }
};

PyObject* callCommandList(PyObject* self, PyObject* args, PyObject*) {
    CommandList& list = *reinterpret_cast<CommandList*>(self);
    for (const Place* place = list.places(); place < list.places() + list.placeCount; place++) {
        PyObject* number = PyTuple_GetItem(args, place->address);
        const long long address = number ? PyLong_AsLongLong(number) : -1, word = address + place->offset;
        if (address == -1 && PyErr_Occurred()) return nullptr;
        std::memcpy(list.steps() + place->at, &word, sizeof word);
    }
    const char *first = list.steps(), *end = list.memory + Py_SIZE(self);
    return run(true, [=] {
        for (const char* next = first; next < end;) {
            const Step* step = reinterpret_cast<const Step*>(next);
            step->function(step + 1);
            next += sizeof(Step) + step->bytes;
        }
    });
}

PyObject* newCommandList(PyTypeObject* type, PyObject* args, PyObject*) {
    PyObject *pairs, *places;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &pairs, &PyTuple_Type, &places)) return nullptr;
    Command* command;
    PyObject* head;
    const auto take = [&](Py_ssize_t i) {
        return PyArg_Parse(PyTuple_GET_ITEM(pairs, i), "(O!O)", commandType, &command, &head) && command->accepts(head);
    };

    const Py_ssize_t count = PyTuple_GET_SIZE(pairs), placeCount = PyTuple_GET_SIZE(places);
    Py_ssize_t size = placeCount * sizeof(Place);
    for (Py_ssize_t i = 0; i < count; size += sizeof(Step) + command->structBytes(), i++)
        if (!take(i)) return nullptr;
    PyObject* self = type->tp_alloc(type, size);
    if (!self) return nullptr;
    CommandList& list = *reinterpret_cast<CommandList*>(self);
    list.placeCount = placeCount;

    Py_ssize_t at = 0, placed = 0;
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred() && take(i); at += command->structBytes(), i++) {
        new (list.steps() + at) Step{command->function, command->structBytes()};
        at += sizeof(Step);
        command->assemble(list.steps() + at, head);
        for (Py_ssize_t step, word, address, offset; placed < placeCount; placed++) {
            const bool valid = PyArg_Parse(PyTuple_GET_ITEM(places, placed), "(nnnn)", &step, &word, &address, &offset);
            if (!valid || step != i || word < 0 || word >= command->headBytes / 8) break;
            list.places()[placed] = {at + 8 * word, address, offset};
        }
    }
    if (placed < placeCount && !PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "place %zd is in no head, or out of order", placed);
    if (PyErr_Occurred()) Py_CLEAR(self);
    return self;
}

PyObject* addressOf(PyObject*, PyObject* args) {
    const char* symbol;
    if (!PyArg_ParseTuple(args, "s", &symbol)) return nullptr;
    void* address = dlsym(library, symbol);
    return address ? PyLong_FromVoidPtr(address) : PyErr_Format(PyExc_LookupError, "the extension has no %s", symbol);
}

PyObject* allocate(PyObject*, PyObject* size) {
    const size_t bytes = PyLong_AsSize_t(size);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_OverflowError)) return nullptr;
    void* memory = PyErr_Occurred() ? nullptr : gb::allocate(bytes);
    PyErr_Clear();
    return memory ? PyLong_FromVoidPtr(memory) : PyErr_Format(PyExc_MemoryError, "cannot allocate %S bytes", size);
}

PyObject* release(PyObject*, PyObject* address) {
    void* memory = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred()) return nullptr;
    std::free(memory);
    Py_RETURN_NONE;
}

template <bool Upload> PyObject* transfer(PyObject*, PyObject* args) {
    unsigned long long address;
    Py_buffer host;
    if (!(Upload ? PyArg_ParseTuple(args, "Ky*", &address, &host) : PyArg_ParseTuple(args, "w*K", &host, &address)))
        return nullptr;
    void* device = reinterpret_cast<void*>(address);
    PyObject* result = run(host.len >= LONG_COPY_BYTES, [&] {
        gb::copy(Upload ? device : host.buf, Upload ? host.buf : device, host.len);
    });
    PyBuffer_Release(&host);
    return result;
}

PyObject* load(PyObject*, PyObject* args) {
    PyObject* path;
    const char* isa;
    if (!PyArg_ParseTuple(args, "O&s", PyUnicode_FSConverter, &path, &isa)) return nullptr;
    void* loaded = dlopen(PyBytes_AS_STRING(path), RTLD_NOW | RTLD_LOCAL);
    Py_DECREF(path);
    void* slot = loaded ? dlsym(loaded, "gb_parallelFor") : nullptr;  // see loaded.h
    if (!slot) return PyErr_Format(PyExc_OSError, "%s", dlerror());
    *static_cast<void (**)(long long, void (*)(void*, long long), void*)>(slot) = gb::parallelFor;
    char name[64];
    PyOS_snprintf(name, sizeof name, "gb_%s_reduce", isa);
    void* reduce = (slot = dlsym(loaded, "gb_reduce")) ? dlsym(library, name) : nullptr;
    if (!reduce) return PyErr_Format(PyExc_OSError, "%s", dlerror());
    *static_cast<void**>(slot) = reduce;
    return PyLong_FromVoidPtr(loaded);
}

PyObject* setThreadCount(PyObject*, PyObject* args) {
    int count;
    if (!PyArg_ParseTuple(args, "i", &count)) return nullptr;
    gb::setThreadCount(count);
    Py_RETURN_NONE;
}

PyObject* threadCount(PyObject*, PyObject*) { return PyLong_FromLong(gb::threadCount()); }

PyObject* instructionSets(PyObject*, PyObject*) {
#if defined(GB_ONLY_ISA)
    return Py_BuildValue("(s)", GB_ONLY_ISA);
#elif GB_PORTABLE_WIDTHS
    return Py_BuildValue("(sss)", "baseline", "avx2", "avx512");
#elif defined(__x86_64__)
    // The builtin also checks that the system saves the registers, but not every compiler's knows F16C.
    unsigned eax, ebx, ecx, edx;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
    const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    if (avx512) return Py_BuildValue("(sss)", "avx512", "avx2", "baseline");
    if (avx2) return Py_BuildValue("(ss)", "avx2", "baseline");
#endif
    return Py_BuildValue("(s)", "baseline");
}

// How the instruction for products of bfloat16 compares with widening them: Intel's cores take longer over it.
PyObject* pairedProducts(PyObject*, PyObject*) {
#if GB_PORTABLE_WIDTHS
    return PyUnicode_FromString("imitated");
#elif defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    constexpr unsigned AVX512_BF16 = 1 << 5;
    if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
        eax & AVX512_BF16)
        return PyUnicode_FromString(__builtin_cpu_is("amd") ? "faster" : "slower");
#endif
    return PyUnicode_FromString("missing");
}

PyMemberDef commandMembers[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Command, call), READONLY, nullptr}, {}};
PyType_Slot commandSlots[] = {
    {Py_tp_new, (void*)newCommand}, {Py_tp_call, (void*)PyVectorcall_Call}, {Py_tp_members, commandMembers}, {}};
PyType_Spec commandSpec = {"gpublas._backends.cpu._native.Command", sizeof(Command), 1,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE, commandSlots};

PyType_Slot listSlots[] = {{Py_tp_new, (void*)newCommandList}, {Py_tp_call, (void*)callCommandList}, {}};
PyType_Spec listSpec = {"gpublas._backends.cpu._native.CommandList", offsetof(CommandList, memory), 1,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, listSlots};

PyMethodDef functions[] = {
    {"addressOf", addressOf, METH_VARARGS, nullptr},
    {"allocate", allocate, METH_O, nullptr},
    {"free", release, METH_O, nullptr},
    {"upload", transfer<true>, METH_VARARGS, nullptr},
    {"download", transfer<false>, METH_VARARGS, nullptr},
    {"load", load, METH_VARARGS, nullptr},
    {"setThreadCount", setThreadCount, METH_VARARGS, nullptr},
    {"threadCount", threadCount, METH_NOARGS, nullptr},
    {"instructionSets", instructionSets, METH_NOARGS, nullptr},
    {"pairedProducts", pairedProducts, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

PyTypeObject* addType(PyObject* module, PyType_Spec* spec) {
    auto* type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(spec));
    return type && PyModule_AddType(module, type) == 0 ? type : nullptr;
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
    Dl_info self;
    if (!dladdr(&library, &self) || !(library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD)))
        return PyErr_Format(PyExc_ImportError, "the CPU backend cannot look up its own kernels");
    PyObject* module = PyModule_Create(&definition);
    if (module && (commandType = addType(module, &commandSpec)) && addType(module, &listSpec) &&
        PyModule_AddIntConstant(module, "PORTABLE_WIDTHS", GB_PORTABLE_WIDTHS) == 0 &&
        PyModule_AddIntConstant(module, "MAX_THREADS", gb::MAX_THREADS) == 0)
        return module;
    Py_XDECREF(module);
    return nullptr;
}

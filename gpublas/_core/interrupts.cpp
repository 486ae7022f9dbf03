// What Ctrl-C must not cut in two. Python raises KeyboardInterrupt at the start of any of its functions and after any
// call, and drops it if that is in a destructor, so none of this can be written in Python.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <signal.h>
#include <structmember.h>

#include <atomic>

namespace {

enum { HOLDING = 1, CAUGHT = 2 };
std::atomic<int> hold;
struct sigaction usual;
unsigned long mainThread;  // the only one that Python interrupts

// Any thread may run this, even just after the hold has ended.
void noteInterrupt(int) {
    if (!(hold.fetch_or(CAUGHT) & HOLDING)) raise(SIGINT);
}

void startHold() {
    struct sigaction noting = {};
    noting.sa_handler = noteInterrupt;
    noting.sa_flags = SA_RESTART;
    hold = HOLDING;
    sigaction(SIGINT, &noting, &usual);
}

// Returns whether a SIGINT came.
bool endHold() {
    sigaction(SIGINT, &usual, nullptr);
    return hold.exchange(0) & CAUGHT;
}

PyObject* callWhole(PyObject* function, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
    if (PyThread_get_thread_ident() != mainThread || hold & HOLDING)
        return PyObject_Vectorcall(function, args, count, keywords);
    startHold();
    const bool due = PyErr_CheckSignals() < 0 && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    if (due) PyErr_Clear();
    PyObject* result = PyErr_Occurred() ? nullptr : PyObject_Vectorcall(function, args, count, keywords);
    if (endHold()) raise(SIGINT);
    else if (due) PyErr_SetInterrupt();
    return result;
}

PyObject* uninterrupted(PyObject*, PyObject* function) {
    static PyMethodDef whole = {"uninterrupted", (PyCFunction)(void*)callWhole, METH_FASTCALL | METH_KEYWORDS, nullptr};
    PyObject* wrapper = PyCFunction_New(&whole, function);
    PyObject* method = wrapper ? PyInstanceMethod_New(wrapper) : nullptr;
    Py_XDECREF(wrapper);
    return method;
}

PyObject* setMainThread(PyObject*, PyObject* ident) {
    const unsigned long thread = PyLong_AsUnsignedLong(ident);
    if (PyErr_Occurred()) return nullptr;
    if (thread != mainThread && hold & HOLDING) endHold();  // a forked child has lost the thread that began it
    mainThread = thread;
    Py_RETURN_NONE;
}

struct Ledger {
    PyObject_HEAD
    PyTypeObject* blockType;
    PyObject* held;
    long long used, peak;
    char exact;
};

struct Block {
    PyObject_HEAD
    PyObject *pool, *home, *address;
    long long size, serial;
};

PyTypeObject* ledgerType;
long long lastSerial;

const char NEXT_SERIAL_HELP[] =
    "nextSerial()\n--\n\nA number above that of every allocation so far, and below that of every later one.";

PyObject* nextSerial(PyObject*, PyObject*) { return PyLong_FromLongLong(++lastSerial); }

PyObject* blockFrom(PyTypeObject* type, PyObject* pool, PyObject* home, long long size) {
    PyObject* self = type->tp_alloc(type, 0);  // first, because a collection here may change the list
    if (!self) return nullptr;
    const Py_ssize_t count = PyList_GET_SIZE(home);
    if (!count) {
        Py_DECREF(self);
        return PyErr_Format(PyExc_IndexError, "no block is held");
    }
    Block& block = *reinterpret_cast<Block*>(self);
    block.address = PyList_GET_ITEM(home, count - 1);
    Py_SET_SIZE(home, count - 1);  // the list keeps its room, so that the way back allocates nothing
    block.pool = Py_NewRef(pool);
    block.home = Py_NewRef(home);
    block.size = size;
    block.serial = ++lastSerial;
    Ledger& ledger = *reinterpret_cast<Ledger*>(pool);
    if ((ledger.used += size) > ledger.peak) ledger.peak = ledger.used;
    return self;
}

PyObject* newBlock(PyTypeObject* type, PyObject* args, PyObject*) {
    PyObject *pool, *home;
    long long size;
    return PyArg_ParseTuple(args, "O!O!L", ledgerType, &pool, &PyList_Type, &home, &size) ? blockFrom(type, pool, home, size) : nullptr;
}

// Ledger.take. This takes no lock, and nor does the block's end.
PyObject* take(PyObject* pool, PyObject* const* args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "take needs a size class and a size");
    const Ledger& ledger = *reinterpret_cast<Ledger*>(pool);
    if (PyObject* home = Py_XNewRef(PyDict_GetItem(ledger.held, args[0]))) {
        PyObject* block = blockFrom(ledger.blockType, pool, home, PyLong_AsLongLong(args[0]));
        Py_DECREF(home);
        if (block || !PyErr_ExceptionMatches(PyExc_IndexError)) return block;
        PyErr_Clear();
    }
    return PyObject_CallMethod(pool, "_takeAnother", "OO", args[0], args[1]);
}

// A pool lasts as long as its device, which is for good, so the two references are never dropped.
int initLedger(PyObject* self, PyObject* args, PyObject*) {
    Ledger& ledger = *reinterpret_cast<Ledger*>(self);
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &ledger.blockType, &PyDict_Type, &ledger.held)) return -1;
    Py_INCREF(args);
    return 0;
}

void giveBack(Block& block) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    Ledger& ledger = *reinterpret_cast<Ledger*>(block.pool);
    ledger.used -= block.size;
    // At exit the modules that freeHeld needs may be gone.
    if (block.home && PyList_Append(block.home, block.address) == 0 && ledger.exact && Py_IsInitialized())
        Py_XDECREF(PyObject_CallMethod(block.pool, "freeHeld", nullptr));
    if (PyErr_Occurred()) PyErr_WriteUnraisable(block.pool);
    PyErr_Restore(kind, error, traceback);
}

void deallocateBlock(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    Block& block = *reinterpret_cast<Block*>(self);
    if (block.pool) giveBack(block);
    Py_XDECREF(block.pool);
    Py_XDECREF(block.home);
    Py_XDECREF(block.address);
    type->tp_free(self);
    Py_DECREF(type);
}

PyMemberDef ledgerMembers[] = {{"used", T_LONGLONG, offsetof(Ledger, used), READONLY, nullptr},
                               {"peak", T_LONGLONG, offsetof(Ledger, peak), 0, nullptr},
                               {"exact", T_BOOL, offsetof(Ledger, exact), 0, nullptr},
                               {}};
PyMemberDef blockMembers[] = {{"pool", T_OBJECT_EX, offsetof(Block, pool), READONLY, nullptr},
                              {"home", T_OBJECT_EX, offsetof(Block, home), 0, nullptr},
                              {"address", T_OBJECT_EX, offsetof(Block, address), READONLY, nullptr},
                              {"size", T_LONGLONG, offsetof(Block, size), READONLY, nullptr},
                              {"serial", T_LONGLONG, offsetof(Block, serial), READONLY, nullptr},
                              {}};
PyMethodDef ledgerMethods[] = {{"take", (PyCFunction)(void*)take, METH_FASTCALL, nullptr}, {}};
PyType_Slot ledgerSlots[] = {
    {Py_tp_members, ledgerMembers}, {Py_tp_methods, ledgerMethods}, {Py_tp_init, (void*)initLedger}, {}};
PyType_Slot blockSlots[] = {
    {Py_tp_members, blockMembers}, {Py_tp_new, (void*)newBlock}, {Py_tp_dealloc, (void*)deallocateBlock}, {}};
PyMethodDef functions[] = {{"uninterrupted", uninterrupted, METH_O, nullptr},
                           {"setMainThread", setMainThread, METH_O, nullptr},
                           {"nextSerial", nextSerial, METH_NOARGS, NEXT_SERIAL_HELP},
                           {}};

PyTypeObject* addType(PyObject* module, const char* name, int size, PyType_Slot* slots) {
    PyType_Spec spec = {name, size, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    auto* type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    return type && PyModule_AddType(module, type) == 0 ? type : nullptr;
}

}  // namespace

bool addInterruptSafety(PyObject* module) {
    return PyModule_AddFunctions(module, functions) == 0 &&
           (ledgerType = addType(module, "gpublas._core._dispatch.Ledger", sizeof(Ledger), ledgerSlots)) &&
           addType(module, "gpublas._core._dispatch.Block", sizeof(Block), blockSlots);
}

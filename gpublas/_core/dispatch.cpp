// The path that every eager call takes on either backend: look up the plan, check for overlap, pack the head, launch.
// launch.py subclasses these types, documents them, and handles all that is not the common case.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include <cstring>

extern PyMethodDef dlpackFunctions[];  // dlpack.cpp
extern PyMethodDef replayFunctions[];  // replay.cpp
bool addInterruptSafety(PyObject* module);  // interrupts.cpp
bool addOperation(PyObject* module);  // operations.cpp

namespace {

constexpr Py_ssize_t MAX_ARGUMENTS = 64;

// From `bind`.
PyTypeObject* arrayType;
Py_ssize_t layoutOffset, addressOffset;
PyObject *allocate, *watchers;

PyTypeObject* launchType;

PyObject* slot(PyObject* array, Py_ssize_t offset) {
    PyObject* value = *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(array) + offset);
    return value ? value : PyErr_Format(PyExc_TypeError, "this GPUArray was not made by gpublas");
}

bool addressOf(PyObject* array, long long& address) {
    if (Py_TYPE(array) != arrayType) return PyErr_Format(PyExc_TypeError, "got %R, needs a GPUArray", Py_TYPE(array));
    PyObject* number = slot(array, addressOffset);
    int overflow = 0;  // the plain conversion takes a slow path for any number above 2³⁰
    if (number) address = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow) PyErr_Format(PyExc_OverflowError, "%R is no address", number);
    return number && !(address == -1 && PyErr_Occurred());
}

PyObject** itemsOf(PyObject* tuple) { return &PyTuple_GET_ITEM(tuple, 0); }

// Each type has two references, which its subclass sets. Only Plan has more fields.
struct Base {
    PyObject_HEAD
    PyObject *first, *second;
};

int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(reinterpret_cast<Base*>(self)->first);
    Py_VISIT(reinterpret_cast<Base*>(self)->second);
    return 0;
}

int clear(PyObject* self) {
    Py_CLEAR(reinterpret_cast<Base*>(self)->first);
    Py_CLEAR(reinterpret_cast<Base*>(self)->second);
    return 0;
}

void deallocate(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear(self);
    type->tp_free(self);
    Py_DECREF(type);
}

bool isCallable(PyObject* self, Py_ssize_t count, PyObject* keywords) {
    const Base& base = *reinterpret_cast<Base*>(self);
    if (base.first && base.second && count <= MAX_ARGUMENTS && !(keywords && PyDict_GET_SIZE(keywords))) return true;
    return PyErr_Format(PyExc_TypeError, "%R must be set up, and takes up to %zd arguments by position", self, MAX_ARGUMENTS);
}

// Planner: first = cache, second = the function of the key for a miss.
PyObject* callPlanner(PyObject* self, PyObject* args, PyObject* keywords) {
    const Py_ssize_t count = PyTuple_GET_SIZE(args);
    PyObject* key = isCallable(self, count, keywords) ? PyTuple_New(count) : nullptr;
    for (Py_ssize_t i = 0; key && i < count; i++) {
        PyObject* item = PyTuple_GET_ITEM(args, i);
        if (Py_TYPE(item) == arrayType) item = slot(item, layoutOffset);
        if (item) PyTuple_SET_ITEM(key, i, Py_NewRef(item));
        else Py_CLEAR(key);
    }
    if (!key) return nullptr;

    const Base& planner = *reinterpret_cast<Base*>(self);
    PyObject* plan = Py_XNewRef(PyDict_GetItemWithError(planner.first, key));
    if (!plan && PyErr_ExceptionMatches(PyExc_TypeError)) PyErr_Clear();  // unhashable: the miss says what is wrong
    if (!plan && !PyErr_Occurred()) plan = PyObject_CallOneArg(planner.second, key);
    Py_DECREF(key);
    return plan;
}

bool packField(char letter, PyObject* value, char* to) {
    long long word = 0;
    if (letter == 'd') {
        const double real = PyFloat_AsDouble(value);
        std::memcpy(&word, &real, 8);
    } else if (letter == 'P') {
        if (value != Py_None) addressOf(value, word);
    } else {
        word = letter == 'q' ? PyLong_AsLongLong(value) : PyLong_AsUnsignedLongLongMask(value);
    }
    std::memcpy(to, &word, 8);
    return !PyErr_Occurred();
}

PyObject* tupleOf(PyObject* const* args, Py_ssize_t count) {
    PyObject* tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(args[i]));
    return tuple;
}

// Launch: first = the fields, a letter for each 8 bytes with x for a last one of padding; second = the command.
PyObject* launch(PyObject* self, PyObject* const* args, Py_ssize_t count) {
    const Base& base = *reinterpret_cast<Base*>(self);
    Py_ssize_t words;
    const char* fields = PyUnicode_AsUTF8AndSize(base.first, &words);
    if (!fields) return nullptr;
    if (count != words - (words && fields[words - 1] == 'x'))
        return PyErr_Format(PyExc_TypeError, "%zd arguments do not fit the fields %s", count, fields);

    PyObject* head = PyBytes_FromStringAndSize(nullptr, 8 * words);
    if (!head) return nullptr;
    std::memset(PyBytes_AS_STRING(head), 0, 8 * words);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (packField(fields[i], args[i], PyBytes_AS_STRING(head) + 8 * i)) continue;
        Py_DECREF(head);
        if (fields[i] == 'P' || !(PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_OverflowError)))
            return nullptr;
        PyErr_Clear();
        return PyObject_CallMethod(self, "_refuse", "(O)", args[i]);
    }
    PyObject* result = PyDict_GET_SIZE(watchers) ? PyObject_CallMethod(self, "_watched", "ON", head, tupleOf(args, count))
                                                 : PyObject_CallOneArg(base.second, head);
    Py_DECREF(head);
    return result;
}

PyObject* callLaunch(PyObject* self, PyObject* args, PyObject* keywords) {
    const Py_ssize_t count = PyTuple_GET_SIZE(args);
    return isCallable(self, count, keywords) ? launch(self, itemsOf(args), count) : nullptr;
}

struct Hazard { long long index, low, high, exempt; };

// Plan: first = launch, second = the layout of a new result.
struct Plan {
    Base base;
    int hazardCount;
    Hazard* hazards;
};

PyObject* addHazard(PyObject* self, PyObject* args) {
    Plan& plan = *reinterpret_cast<Plan*>(self);
    Hazard hazard;
    if (!PyArg_ParseTuple(args, "LLLL", &hazard.index, &hazard.low, &hazard.high, &hazard.exempt)) return nullptr;
    if (hazard.index < 0 || hazard.index >= MAX_ARGUMENTS) return PyErr_Format(PyExc_ValueError, "no such input");
    void* grown = PyMem_Realloc(plan.hazards, (plan.hazardCount + 1) * sizeof(Hazard));
    if (!grown) return PyErr_NoMemory();
    plan.hazards = static_cast<Hazard*>(grown);
    plan.hazards[plan.hazardCount++] = hazard;
    Py_RETURN_NONE;
}

void deallocatePlan(PyObject* self) {
    PyMem_Free(reinterpret_cast<Plan*>(self)->hazards);
    deallocate(self);
}

PyObject* callPlan(PyObject* self, PyObject* args, PyObject* keywords) {
    const Plan& plan = *reinterpret_cast<Plan*>(self);
    const Py_ssize_t count = PyTuple_GET_SIZE(args);
    if (!isCallable(self, count, keywords)) return nullptr;
    if (!count) return PyErr_Format(PyExc_TypeError, "a plan takes its output, or None");
    PyObject* items[MAX_ARGUMENTS];
    std::memcpy(items, itemsOf(args), count * sizeof(PyObject*));

    if (items[0] == Py_None) {
        if (!(items[0] = PyObject_CallOneArg(allocate, plan.base.second))) return nullptr;
    } else {
        for (const Hazard* hazard = plan.hazards; hazard < plan.hazards + plan.hazardCount; hazard++) {
            long long out = 0, in = 0;
            if (hazard->index + 1 >= count) return PyErr_Format(PyExc_TypeError, "a plan takes each of its inputs");
            if (!addressOf(items[0], out) || !addressOf(items[hazard->index + 1], in)) return nullptr;
            if (hazard->low < in - out && in - out < hazard->high && in - out != hazard->exempt)
                return PyObject_CallMethod(self, "_throughCopy", "LO", hazard->index, args);
        }
        Py_INCREF(items[0]);
    }

    PyObject* work = plan.base.first;
    PyObject* done = !PyObject_TypeCheck(work, launchType) ? PyObject_Vectorcall(work, items, count, nullptr)
                     : isCallable(work, count, nullptr)    ? launch(work, items, count)
                                                           : nullptr;
    if (done) Py_DECREF(done);
    else Py_CLEAR(items[0]);
    return items[0];
}

PyObject* bind(PyObject*, PyObject* args) {
    PyMemberDescrObject *layout, *address;
    if (!PyArg_ParseTuple(args, "O!O!OO!", &PyMemberDescr_Type, &layout, &PyMemberDescr_Type, &address, &allocate,
                          &PyDict_Type, &watchers))
        return nullptr;
    Py_INCREF(args);  // for good
    arrayType = PyDescr_TYPE(layout);
    layoutOffset = layout->d_member->offset;
    addressOffset = address->d_member->offset;
    Py_RETURN_NONE;
}

// The tables that a type points to must outlive it, so each instance of this has its own.
template <ternaryfunc CALL>
PyTypeObject* addType(PyObject* module, const char* name, const char* first, const char* second, bool isPlan = false) {
    static PyMemberDef members[] = {{first, T_OBJECT_EX, offsetof(Base, first), 0, nullptr},
                                    {second, T_OBJECT_EX, offsetof(Base, second), 0, nullptr},
                                    {}};
    static PyMethodDef methods[] = {{"addHazard", addHazard, METH_VARARGS, nullptr}, {}};
    PyType_Slot slots[] = {{Py_tp_call, (void*)CALL},
                           {Py_tp_traverse, (void*)traverse},
                           {Py_tp_clear, (void*)clear},
                           {Py_tp_dealloc, (void*)(isPlan ? deallocatePlan : deallocate)},
                           {Py_tp_members, members},
                           {Py_tp_methods, methods + !isPlan},
                           {}};
    PyType_Spec spec = {name, int(isPlan ? sizeof(Plan) : sizeof(Base)), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    auto* type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    return type && PyModule_AddType(module, type) == 0 ? type : nullptr;
}

PyMethodDef functions[] = {{"bind", bind, METH_VARARGS, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_dispatch", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__dispatch() {
    PyObject* module = PyModule_Create(&definition);
    if (module && PyModule_AddFunctions(module, dlpackFunctions) == 0 &&
        PyModule_AddFunctions(module, replayFunctions) == 0 && addInterruptSafety(module) && addOperation(module) &&
        addType<callPlanner>(module, "gpublas._core._dispatch.Planner", "cache", "miss") &&
        (launchType = addType<callLaunch>(module, "gpublas._core._dispatch.Launch", "fields", "command")) &&
        addType<callPlan>(module, "gpublas._core._dispatch.Plan", "launch", "result", true))
        return module;
    Py_XDECREF(module);
    return nullptr;
}

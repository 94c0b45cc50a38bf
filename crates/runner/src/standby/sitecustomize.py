"""Holds a Python at its start, with the script's leading imports loaded, until a run claims it.

Python has been started on the script itself, and imports this module on its way there. So the
script runs as it always does, and no frame of this module is ever below it.

On stdin and stdout, before they become the script's, each side sends messages that are a length
of eight characters and then that many bytes:
  host: the folders whose files may change until the run, parted by NULs
  host: what an earlier standby learned about the script, or nothing
  here, once it is ready: the bytes of memory that it holds, and then what it knows
  host: the arguments, each ended by a NUL
  here: "warm". It ends without a word if something that the imports looked at has changed

Both may be terminals. So the host sends lines of hex digits, and what is sent from here has no line break.

Only built-in modules are used, since the script must not find others in sys.modules.
"""

import io
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Callable
    from typing import Any

    # How many imports are safe to do ahead, the paths that they looked at, and the modules that they sought.
    Trace = tuple[int, list[str], set[str]]

HERE = os.path.dirname(__file__)
SCRATCH = ("/home/user/", "/tmp/", "/dev/shm/", "/var/tmp/")
# After a folder's path, these stand for all of its names, and for those that an import could find.
NAMES, MODULES = "/.", "/./."
MOST_PATHS = 500
ONLY_AST = 0x400
# An import that does one of these would do it too early.
DEEDS = ("socket.connect", "socket.bind", "socket.getaddrinfo", "socket.sendto", "builtins.input")
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.link")


def receive() -> bytes:
    def exactly(count: int) -> bytes:
        data = b""
        while len(data) < count:
            data += os.read(0, count - len(data)) or os._exit(0)
        return data

    return bytes.fromhex(exactly(int(exactly(8))).decode())


def send(message: bytes) -> None:
    data = b"%08d" % len(message) + message
    while data:
        data = data[os.write(1, data) :]


def leading_statements(script: str) -> "list[Any]":
    """The imports at the top, compiled one by one. A `try` gives those that it starts with."""

    def kind(node: "Any") -> str:
        return type(node).__name__

    def is_constant(node: "Any") -> bool:
        return kind(node) in ("Constant", "Str", "Num")

    def chooses_backend(node: "Any") -> bool:
        if kind(node) != "Call" or getattr(node.func, "attr", "") != "use":
            return False
        owner = getattr(node.func.value, "id", "")
        plain = all(map(is_constant, node.args)) and not node.keywords
        return plain and owner in ("matplotlib", "mpl")

    def gather(body: "list[Any]") -> bool:
        for node in body:
            if kind(node) == "ImportFrom" and node.module == "__future__":
                continue
            if kind(node) == "Import" or (kind(node) == "ImportFrom" and not node.level):
                found.append(node)
            elif kind(node) == "Expr" and chooses_backend(node.value):
                found.append(node)
            elif kind(node) == "Try":
                if not gather(node.body + node.orelse + node.finalbody):
                    return False
            elif kind(node) == "Assign":
                names_only = all(kind(target) == "Name" for target in node.targets)
                if not (names_only and is_constant(node.value)):
                    return False
            elif not (kind(node) == "Expr" and is_constant(node.value)):
                return False
        return True

    found: list[ast.stmt] = []
    with open(script, "rb") as file:
        source = file.read()
    # Python warns of the script's syntax when it compiles the script itself.
    stderr, sys.stderr = sys.stderr, io.StringIO()
    try:
        tree: Any = compile(source, script, "exec", ONLY_AST, True)
    finally:
        sys.stderr = stderr
    gather(tree.body)
    codes = []
    for tree.body in ([node] for node in found):
        codes.append(compile(tree, script, "exec", 0, True))
    return codes


def nameless_file() -> int:
    """memfd_create is refused where a watchdog holds the memory limit."""
    path = "/dev/shm/" + os.urandom(8).hex()
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return descriptor


def rehearse(script: str, own: "tuple[str, ...]") -> "Trace":
    """Tries the imports, in a process that is thrown away.

    `own` are the folders of the skill and of the user.
    """
    paths: set[str] = set()
    sought: set[str] = set()
    faults: list[object] = []

    def note(path: "Any") -> str:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return ""
        whole = os.path.abspath(os.fsdecode(path))
        if (whole + "/").startswith(SCRATCH + own):
            paths.add(whole)
        return whole

    def noting(function: "Callable[..., Any]") -> "Callable[..., Any]":
        class Noting:
            def __call__(self, *args: "Any", **named: "Any") -> "Any":
                note(args[0] if args else named.get("path"))
                return function(*args, **named)

            def __getattr__(self, name: str) -> "Any":
                return getattr(function, name)

        return Noting()

    def audit(event: str, args: "tuple[Any, ...]") -> None:
        if event in DEEDS:
            faults.append(event)
            raise ImportError("this is not done ahead")
        elif event in ("os.listdir", "os.scandir"):
            listed = note(args[0] or ".")
            is_for_modules = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
            paths.update([listed + (MODULES if is_for_modules else NAMES)] if listed in paths else [])
        elif event == "open" or event in CHANGES:
            changes = event != "open" or args[2] & WRITING
            if note(args[0]).startswith(own) and changes:
                faults.append(event)
        elif event == "exec" and getattr(args[0], "co_filename", "").startswith(own) and args[0] not in statements:
            faults.append(event)
            raise ImportError("the skill's own code is not run ahead")

    class Finder:
        def find_spec(self, name: str, *_: object) -> None:
            sought.add(name.partition(".")[0])

    class Arguments(list):  # type: ignore[type-arg]
        """Only the first is known yet."""

        def __getitem__(self, index: "Any") -> "Any":
            faults.extend([] if index == 0 else [index])
            return super().__getitem__(index)

    def faulting(name: str) -> "Callable[..., Any]":
        return lambda *args: faults.append(name) or getattr(list, name)(*args)  # type: ignore[func-returns-value]

    for name in ("__len__", "__iter__", "__contains__", "__eq__", "__add__", "index", "copy"):
        setattr(Arguments, name, faulting(name))

    streams = [nameless_file() for _ in range(3)]
    os.write(streams[0], b"\n")
    os.lseek(streams[0], 0, os.SEEK_SET)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    statements = leading_statements(script)
    sys.argv = Arguments(sys.argv)
    for name in ("stat", "lstat", "access", "readlink"):
        setattr(os, name, noting(getattr(os, name)))
    sys.meta_path.insert(0, Finder())
    sys.addaudithook(audit)

    safe, probed = 0, []
    # Python shows some warnings only for the script's own imports.
    names: dict[str, Any] = {"__name__": "__main__"}
    for statement in statements:
        try:
            exec(statement, names)
            sys.stdout.flush()
            sys.stderr.flush()
        except BaseException:
            break
        used_a_stream = any(os.lseek(stream, 0, os.SEEK_CUR) for stream in streams)
        if faults or used_a_stream or len(paths) > MOST_PATHS:
            break
        safe, probed = safe + 1, sorted(paths)
    return safe, probed, sought


def learn(script: str, own: "tuple[str, ...]") -> bytes:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(writer, "wb") as pipe:
                pipe.write(marshal.dumps(rehearse(script, own)))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        learned = answer.read()
    os.waitpid(child, 0)
    return learned or marshal.dumps((0, [], set()))


def state_of(paths: "list[str]", sought: "set[str]") -> "list[object]":
    """HOME's top is looked at too, for the settings that libraries in C read."""

    def state(path: str) -> object:
        try:
            if path.endswith(NAMES):
                names = sorted(os.listdir(path))
                return [name for name in names if name.partition(".")[0] in sought or not path.endswith(MODULES)]
            status = os.stat(path)
        except OSError as error:
            return error.errno
        # What is in a folder counts only if it was looked at.
        return status.st_mode, os.path.isdir(path) or (status.st_ino, status.st_size, status.st_mtime_ns)

    folders = [folder for folder in ("/home/user", "/home/user/.config") if os.path.isdir(folder)]
    settings = [f"{folder}/{name}" for folder in folders for name in sorted(os.listdir(folder))]
    settings += [path + NAMES for path in settings if path.startswith("/home/user/.config/")]
    return [(path, state(path)) for path in paths + settings[:MOST_PATHS]]


def run_the_usual_sitecustomize() -> bool:
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = own
        return False
    return True


def spare_the_exit() -> None:
    """At exit, the collector would spend long on the loaded modules, so it is told to skip them.

    Whatever they lead to is then never finalized, which must not cost a script an unclosed file.
    """
    absent = [name for name in ("atexit", "gc") if name not in sys.modules]
    atexit, gc = __import__("atexit"), __import__("gc")
    for name in absent:
        del sys.modules[name]

    def thaw_if_needed(atexit: object = atexit) -> None:
        young = gc.get_objects()
        kinds = {kind for kind in set(map(type, young)) if hasattr(kind, "__del__")}
        for pending in [item for item in young if type(item) in kinds]:
            is_plain = type(pending).__module__ in ("_io", "builtins")
            try:
                is_over = is_plain and (getattr(pending, "closed", False) or not pending.gi_frame)
            except (AttributeError, ValueError):
                is_over = False
            if not is_over:
                gc.unfreeze()
                return

    # The collector forgets an empty dict, which keeps the script's globals out of the freeze.
    names = vars(sys.modules["__main__"])
    kept = dict(names)
    names.clear()
    gc.collect()
    gc.freeze()
    names.update(kept)
    atexit.register(thaw_if_needed)


def stand_by() -> bool:
    sys.path.remove(HERE)
    sys.path_importer_cache.pop(HERE, None)
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"][len(HERE) + 1 :]
    script = os.path.realpath(sys.argv[0])
    folder = os.path.dirname(script)
    changing = [os.fsdecode(path) + "/" for path in receive().split(b"\0")]
    own = tuple(path for path in [*changing, folder + "/", "/skills/", "/workspace/"] if path != SCRATCH[0])
    has_usual = run_the_usual_sitecustomize()

    # Python puts the script's folder on the path after this module has run.
    sys.path.insert(0, folder)
    with open(script, "rb") as source:
        version = sys.modules["_imp"].source_hash(0, source.read())
    known = bytes.fromhex(receive().decode())
    learned = known[len(version) :] if known.startswith(version) else learn(script, own)
    safe, paths, sought = marshal.loads(learned)
    paths += [script, os.path.abspath(sys.argv[0])]
    names: dict[str, Any] = {}
    loaded = set(sys.modules)
    for statement in leading_statements(script)[:safe]:
        exec(statement, names)
    # Since it was learned, a file of the user's may have taken a module's name.
    files = [getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in set(sys.modules) - loaded]
    if sys.path[0] != folder or any(isinstance(file, str) and file.startswith(own) for file in files):
        os._exit(0)
    del sys.path[0]

    spare_the_exit()
    state = state_of(paths, sought)
    with open("/proc/self/statm", "rb") as pages:
        send(b"%d" % (int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")))
    send((version + learned).hex().encode())

    arguments = [os.fsdecode(word) for word in receive().split(b"\0")[:-1]]
    if state_of(paths, sought) != state:
        os._exit(0)
    send(b"warm")
    for path in [path for path in sys.path_importer_cache if (path + "/").startswith(SCRATCH + own)]:
        del sys.path_importer_cache[path]
    sys.argv.extend(arguments)
    getattr(sys, "orig_argv", []).extend(arguments)
    return has_usual


try:
    _has_usual = stand_by()
except BaseException:
    # Python would report the error and go on to the script, which nobody has asked for.
    os._exit(0)
if not _has_usual:
    # This tells Python that there is no such module, and takes it out of sys.modules.
    raise ImportError(name=__name__)

"""Every message of the channel. Hosts are numbered by JAX process index wherever a notebook sees them."""

from typing import Any, Literal

import msgspec

from acc_jupyter import errors
from acc_jupyter.protocol import recipes
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.protocol.tagged import Message as Message


def sendable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, and so may any error that quotes it."""
    return text.encode("utf-8", "backslashreplace").decode()


class Problem(msgspec.Struct):
    """An `AccError` in transit."""

    kind: str
    cause: str
    next_step: str

    @classmethod
    def of(cls, error: BaseException) -> "Problem":
        if isinstance(error, ConnectionResetError):
            error = errors.CutShort(str(error), "try again.")
        if isinstance(error, errors.AccError):
            return cls(type(error).__name__, sendable(error.cause), error.next_step)
        return cls("AccError", sendable(f"{type(error).__name__}: {error}"), "mend that cause and try again.")

    def error(self) -> errors.AccError:
        kind: type[errors.AccError] = getattr(errors, self.kind, errors.AccError)
        return kind(self.cause, self.next_step)


class Parcel(msgspec.Struct):
    """Bytes that travel inside the message if they are few, and otherwise on a stream of their own."""

    data: bytes = b""
    stream: str = ""


class Workload(msgspec.Struct, kw_only=True):
    """The software side of a spec."""

    framework: Literal["jax", "none"] = "jax"
    python: str | None = None
    jax_version: str = ""
    pip: tuple[str, ...] = ()
    setup: str = ""
    envs: dict[str, str] = {}
    secret_names: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()


class Limits(msgspec.Struct, kw_only=True):
    idle_s: float | None = None
    keep_disk: bool = False
    hook: str = ""
    time_s: float | None = None
    budget_s: float | None = None
    """How long the budget lasts at the cluster's price."""


class Tally(msgspec.Struct, frozen=True, array_like=True):
    """How many computations a host has launched with one group of hosts, and a digest of which."""

    count: int = 0
    digest: int = 0


Ledger = dict[str, Tally]


class Device(msgspec.Struct):
    id: int
    kind: str
    platform: str
    coords: tuple[int, ...] = ()
    bytes_in_use: int | None = None
    peak_bytes_in_use: int | None = None
    bytes_limit: int | None = None


class KernelInfo(msgspec.Struct):
    process_index: int
    pid: int
    devices: list[Device]
    watched: bool
    """Whether its launches can be counted."""


# What a host or the hub says while a request runs.


class Text(Message):
    name: Literal["stdout", "stderr"]
    text: str


class Display(Message):
    kind: Literal["display", "update", "result"]
    data: dict[str, Any]
    metadata: dict[str, Any]
    display_id: str | None = None


class Clear(Message):
    wait: bool


class Comm(Message):
    """A widget's message, in either direction."""

    kind: Literal["comm_open", "comm_msg", "comm_close"]
    comm_id: str
    target: str
    data: dict[str, Any]
    metadata: dict[str, Any]
    buffers: list[bytes]


class Prompt(Message):
    text: str
    password: bool


class Notice(Message):
    text: str


class Cut(Message):
    """A flood begins here, or with a `size` ends here. It is in the journal, and `tail` is its last lines."""

    size: int
    tail: str


class Progress(Message):
    stage: str


class Wanted(Message):
    """The hosts are waiting for the client to send this stream."""

    stream: str
    peers: int


class Failure(msgspec.Struct):
    ename: str
    evalue: str
    traceback: list[str]


class Finished(Message):
    problem: Problem | None = None
    failures: dict[int, Failure] = {}
    interrupted: bool = False
    parcels: dict[int, Parcel] = {}
    stale: bool = False
    """Nothing was done, since another client has synced its files in between."""
    completed: int = 0
    """How many of the operations succeeded."""
    number: int = 0
    """The id of the job that a request queued, or a job's exit status."""


class Started(Message):
    hosts: list[int]
    total: int


Output = Text | Display | Clear | Comm | Prompt | Notice | Progress


# The operations of a request. Hosts carry out those that need no more than a fan-out as they are.


class Configure(Message):
    workload: Workload


class Sync(Message):
    parcel: Parcel
    removed: list[str]


class Upload(Message):
    parcel: Parcel
    name: str
    destination: str


class Download(Message):
    source: str


class Push(Message):
    parcel: Parcel


class Execute(Message):
    code: str
    interactive: bool = False
    """Whether anyone can answer `input()`."""
    partners: str | None = None
    """Set by the hub when only these hosts, or none, may take part in a computation."""


class Collect(Message):
    names: list[str]
    hosts: list[int]
    """Whose values are wanted. Every host gives its shards."""
    suspect: str | None = None
    """Set by the hub when the slice may be out of step: the request in which that began."""


class Restart(Message):
    pass


class Free(Message):
    pass


class Job(Message):
    script: str
    envs: dict[str, str] = {}
    free: bool = False
    down: bool = False
    """End the cluster once no job is left."""
    variables: dict[str, str] = {}
    """Set by the hub: the job's id and its peers."""
    number: int = 0
    """The id that it had before a recovery."""


Operation = Configure | Sync | Upload | Download | Push | Execute | Collect | Comm | Restart | Free | Job


class Request(Message):
    """Operations that run in order until one fails. A client numbers its requests, so none runs twice."""

    client: str
    number: int
    operations: list[Operation]
    hosts: list[int] | None = None
    synced: int | None = None
    """For one that relies on `workdir`: the hub's count of syncs when the client last compared files with it."""

    @property
    def id(self) -> str:
        return f"{self.client}.{self.number}"


class Interrupt(Message):
    request: str
    so_far: int = 0
    """Set when it is only sent again, since a second interrupt stops the hosts wherever they are."""


class Event(Message):
    number: int
    request: str
    """Empty for news that every client should have."""
    host: int
    body: Output | Cut | Wanted | Started | Finished


# Steps that the hub gives to supervisors, besides operations.


class Prepare(Message):
    workload: Workload
    variables: dict[str, str]
    """For `setup` alone."""


class PickPort(Message):
    purpose: str


class StartRay(Message):
    port: int
    again: bool = False
    """Even if it has been started before."""


class StartKernel(Message):
    coordinator: str


class Commit(Message):
    """Assign what the `Push` before it received."""


class Snapshot(Message):
    """Keep the work folder as it is now, for a job."""

    job: str


class Hook(Message):
    script: str


Action = Operation | Prepare | PickPort | StartRay | StartKernel | Commit | Snapshot | Hook


class Do(Message):
    request: str
    step: str
    action: Action


class Done(Message):
    request: str = ""
    step: str = ""
    problem: Problem | None = None
    failure: Failure | None = None
    ledger: Ledger | None = None
    parcel: Parcel | None = None
    number: int = 0
    """A port, or an exit status."""
    tail: str = ""


class Said(Message):
    number: int
    request: str
    body: Output


class Status(Message):
    """A supervisor's state. It is sent on every change and every second."""

    address: str = ""
    kernel: Literal["none", "starting", "ready", "dead"] = "none"
    info: KernelInfo | None = None
    death: str = ""
    running: str = ""
    prompting: bool = False
    used: bool = False
    ledger: Ledger = {}
    active: bool = False
    """Something of the user's is at work, in a cell or not."""
    prepared: bool = False
    ray_started: bool = False
    ray_failure: str = ""
    ray_lives: bool = False
    """Despite the failure, which is only of Ray Client's server."""


class Renew(Message):
    seconds: int
    received: int
    """The last `Said` that is safe in the journal."""


class End(Message):
    reason: str
    keep_disk: bool


class RayStatus(Message):
    nodes: int = 0
    busy: bool = False
    wanted: bool = False
    """Something in Ray waits for the accelerators."""
    held: bool = False
    client_port: int = 0


# Queries are answered at once, outside the queue and the journal.


class Describe(Message):
    pass


class Extend(Message):
    seconds: float


class Limit(Message):
    """Takes effect at once, since the cell that it is meant to save may be running."""

    limits: Limits


class CallOff(Message):
    """The client could not send this stream."""

    stream: str


class Secrets(Message):
    values: dict[str, str]
    only: bool
    """Forget any others."""


class Manifest(Message):
    pass


class Dial(Message):
    """Join a stream to a port on the host."""

    stream: str
    port: int


class Shell(Message):
    stream: str
    command: str
    terminal: tuple[int, int] | None


class Signal(Message):
    request: str


class Probe(Message):
    pause: bool = False


class StopAt(Message):
    gate: int | None
    count: int = 0


class Stack(Message):
    pass


class Memory(Message):
    pass


class Complete(Message):
    code: str
    cursor: int


class Inspect(Message):
    name: str
    detail: int


class Reply(Message):
    """To a `Prompt`."""

    text: str | None


class Throttle(Message):
    """Output is coming fast enough to be worth buffering."""


class Changed(Message):
    files: list[str]
    envs: dict[str, str | None] = {}
    packages: bool = False


class Hold(Message):
    """Ask Ray for the accelerators, or give them back. The answer is whether they are now as wanted."""

    wanted: bool


class Drain(Message):
    """Asked again and again ahead of an end, until the `Backlog` has no files."""

    attempt: str
    """What is written after the first question of an attempt is not waited for."""
    patience_s: float = 30
    """For a bucket that takes nothing, or a host that says nothing."""


Query = (
    Describe | Extend | Limit | CallOff | Secrets | Manifest | Dial | Shell | Signal | Probe | StopAt | Stack
    | Memory | Complete | Inspect | Reply | Throttle | Changed | Hold | Drain | recipes.Query
)  # fmt: skip


class Ask(Message):
    number: int
    query: Query
    hosts: list[int] | None = None
    """All of them by default, and the head if empty."""


class Answer(Message):
    number: int
    value: Any = None
    problem: Problem | None = None


class Position(msgspec.Struct):
    """The answer to a `Probe`."""

    ledger: Ledger
    running: bool
    counts: dict[int, int]
    """How often each gate has been passed."""
    stops: list[tuple[int, float]]
    """Gates to stop at, best first, each with the seconds between passes."""


class Backlog(msgspec.Struct):
    """The answer to a `Drain`."""

    files: int = 0
    """How many are still worth waiting for."""
    size: int = 0
    losses: list[str] = []
    """What an end would lose now, and why."""


class HostView(msgspec.Struct):
    number: int
    rank: int
    state: str
    info: KernelInfo | None


class JobView(msgspec.Struct):
    id: int
    request: str
    first_event: int
    title: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"] = "queued"
    exit_code: int | None = None
    started: float | None = None
    ended: float | None = None
    last_lines: str = ""


class Description(msgspec.Struct, kw_only=True):
    """The answer to `Describe`."""

    hosts: list[HostView]
    workload: Workload | None
    launched: bool
    limits: Limits
    idle_left_s: float | None
    time_left_s: float | None
    used_s: float
    busy: bool
    queued: int
    out_of_step: str
    ray: RayStatus | None
    last_cell: tuple[str, int] | None
    """Its request, and its first event."""
    jobs: list[JobView]
    recovers: bool = False
    abilities: list[str] = []
    """The keys of a spec that it acts on, and the other things that it does, unlike a hub of an earlier release."""
    ray_died: bool = False
    """On any host. `ray` is still there if the head's node lives."""


# The first message on a connection says what it is for.


class ClientHello(Message):
    client: str
    since: int | None
    """The last event that it has, or `None` to start from now."""
    follow: str = ""
    """Another client's request, whose output it wants uncut."""


class HostHello(Message):
    rank: int
    life: str
    """Differs each time a supervisor starts."""
    status: Status


class RayHello(Message):
    pass


class Join(Message):
    """From here on the connection is a raw stream between its one origin and its peers."""

    stream: str
    peers: int = 0
    """How many there are. Only the origin says."""
    activity: bool = False


class Welcome(Message):
    event: int
    request: int
    """The last of this client's requests that the hub has taken."""
    pending: list[str]


class Ping(Message):
    """Lets a client tell a quiet hub from a dead link."""


Wire = (
    Request | Interrupt | Event | Do | Done | Said | Status | Renew | End | RayStatus | Ask | Answer | ClientHello
    | HostHello | RayHello | Join | Welcome | Ping
)  # fmt: skip

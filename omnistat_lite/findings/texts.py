"""Every sentence that a finding can say. `{peak:bytes}` is the rule's figure `peak`, shown in bytes."""

from __future__ import annotations

from typing import NamedTuple


class Text(NamedTuple):
    """The sentences that one part of a finding adds."""

    message: str = ""  # the evidence
    advice: str = ""
    request: str = ""  # said only where the rule has one


_OR = "Or ask for {request}."
_SEE_OUTPUT = "The job's output should say why."
_LOST = "{who} lost {percent:percent} of the time after start-up"
_STOPPED = (
    "{who} stopped working after {after:seconds}, for {seconds:seconds} ({percent:percent} of the job)."
)
_HANG_ADVICE = (
    "Look for a kernel that never ends, or a rank that failed or skipped a collective,"
    " and give collectives a timeout."
)
_ADD_WORKERS = (
    "Add workers first, so that loading overlaps the GPU's work (num_workers in a PyTorch DataLoader)."
)
_TELL = 'Tell the administrators: "GPU {card} of {node} ({model}) %s in job {job}, between {from} and {to}.'
_LEAK = "Look for a leak: a list, cache or graph that gains something at every step."

TEXTS = {
    # How it ended
    "exit-code": Text("The job failed with exit code {code} after {seconds:seconds}.", _SEE_OUTPUT),
    "no-exit-code": Text("The job failed after {seconds:seconds}.", _SEE_OUTPUT),
    "exit-124": Text(
        "That is the code of the timeout command.", "If timeout ended it, allow more time there."
    ),
    "exit-126": Text("That means that the program could not be run.", "Check that it is executable."),
    "exit-127": Text("That means that a command or library was not found.", "Check PATH and the modules."),
    "signal": Text("The job was ended by {signal} after {seconds:seconds} (exit code {code})."),
    "SIGSEGV": Text(
        "That is a segmentation fault: it used memory that was not its own.",
        "Run it under a debugger or with python -X faulthandler, and check that ulimit -s is large enough.",
    ),
    "SIGBUS": Text(
        "That is a bus error: a mapped file or shared memory had no room, or went away.",
        "Check the free space in /dev/shm, and that nothing replaced the program while it ran.",
    ),
    "SIGILL": Text(
        "That is an illegal instruction.", "Build the program for these nodes' CPUs, not the login node's."
    ),
    "SIGFPE": Text("That is an arithmetic error, such as a division by zero.", "Run it under a debugger."),
    "SIGABRT": Text("The program aborted itself, as after a failed assertion.", _SEE_OUTPUT),
    "SIGKILL": Text(
        "That comes from outside, and most often from Linux when a node is out of memory.",
        "Compare the peak memory below with what the node had free.",
    ),
    "other-signal": Text("", _SEE_OUTPUT),
    "stopped": Text(
        "omnistat-lite ended the job after {seconds:seconds}, as --stop-on asked: it had been stalled for"
        " {stalled:seconds}.",
        "stacks.txt in the job's folder shows where each process was.",
    ),
    "time-limit": Text("The job reached its time limit of {limit:seconds}, and was ended."),
    "unknown-limit": Text("The job reached its time limit after {seconds:seconds}, and was ended."),
    "more-time": Text("", "Write checkpoints, so that a next job can go on from there.", _OR),
    "more-time-in-vain": Text("", "More time would not help: see the finding {cause} first."),
    "diverged": Text(
        'The figure of merit "{name}" became NaN or infinite {after:seconds} into the job, and stayed so.',
        "Do not trust the results from then on. Lower the learning rate or the time step, check the input,"
        " and have the program stop at the first such value.",
    ),
    "recovered": Text(
        'The figure of merit "{name}" was NaN or infinite in {count:count} of {all:count} values,'
        " first {after:seconds} into the job. Its last value was finite.",
        "Check that the program skipped those steps, as a loss scaler does.",
    ),
    "more-figures": Text("So did {others}."),
    # Gaps and hardware
    "unseen": Text(
        "{unseen} went unseen for up to {seconds:seconds} ({percent:percent} of the time): {reason}."
    ),
    "blind": Text("{blind} gave no utilisation of some GPUs, for all or part of the time."),
    "slices": Text("MIG slices have none."),
    "gap-advice": Text("", "What was not seen is not judged. {logs} may tell why it is missing."),
    "throttled": Text(
        "{who} ran throttled, by {reasons} limits, for up to {percent:percent} of the time.",
        _TELL % "was throttled" + ' Please check its cooling and power supply." {exclusion}',
    ),
    "clock": Text("The clock averaged {clock:mhz}, of {top:mhz}."),
    "heat": Text("The chip reached {celsius:celsius}."),
    "uncorrected": Text("", "Do not trust this run's results."),
    "ecc-errors": Text(
        "{who} had {errors}.", _TELL % "had ECC errors" + ' Please check its memory." {exclusion}'
    ),
    # Idle time
    "idle-node": Text("{who} did no work: {cores:cores} cores busy on average."),
    "nearly-idle": Text("{who} was nearly idle: {cores:cores} cores busy on average."),
    "no-gpu-in-use": Text("No GPU there was in use."),
    "some-nodes-idle": Text("", "Start the program on every node, with a parallel launcher.", _OR),
    "all-nodes-idle": Text("", "Check that the program starts, and is not waiting for something."),
    "idle-gpu": Text("{who} went unused: under 1% busy in {seconds:seconds} of samples."),
    "some-gpus-idle": Text(
        "", "Give each GPU a rank, and check that the ranks do not all pick the same one.", _OR
    ),
    "all-gpus-idle": Text(
        "", "Check that the program was built for GPUs, finds them, and moves its model and data to them."
    ),
    "needs-no-gpus": Text("", "If it needs none, ask for none."),
    "idle-start": Text(
        "{who} waited {seconds:seconds} ({percent:percent} of the time) before the first work.",
        "Do the preparing (staging data, compiling, installing) in a job without GPUs, or keep its result"
        " for the next run.",
    ),
    "stall": Text(
        _STOPPED,
        "See in the job's output what it waited for. End the job when its work ends or a rank fails.",
    ),
    "gpus-rest": Text(
        "{who} rested after {after:seconds}, for {seconds:seconds} ({percent:percent} of the job)."
    ),
    "gpus-spin": Text(
        "{who} did no work after {after:seconds}, for {seconds:seconds} ({percent:percent} of the job)."
        " Utilisation stayed at {busy:percent}, but at {watts:watts} and with no traffic, as in a wait for a"
        " peer."
    ),
    "host-computes": Text(
        "The job kept {cores:cores} cores busy meanwhile.",
        "If that is a stage on the CPU, run it in a job without GPUs. If not, see what the program is doing.",
    ),
    "host-writes": Text(
        "The job wrote {write_rate:bytes/s} meanwhile.", "Write less, from more ranks, or in the background."
    ),
    "signs-of-life": Text(
        "The job still {signs}.",
        "See what the program waits for, and whether a smaller job could do that part.",
    ),
    "hang": Text(
        _STOPPED + " Utilisation stayed at {busy:percent}, but at {watts:watts} and with no traffic,"
        " as in a kernel that waits for ever.",
        _HANG_ADVICE,
    ),
    "spinning": Text(
        "{who} looked busy but did no work for {seconds:seconds} ({percent:percent} of"
        " the job): little power,"
        " and no traffic. A GPU that waits for a peer looks like that.",
        _HANG_ADVICE,
    ),
    # MPI
    "deadlock": Text(
        "The ranks stopped making progress after {after:seconds}, for {seconds:seconds}"
        " ({percent:percent} of the job). They stayed inside MPI or asleep, and moved no data,"
        " as in a deadlock.",
        "Look for a receive without its send, or a collective that a rank skips. Start with the rank that is"
        " elsewhere, if there is one.",
    ),
    "mpi-standstill": Text(
        "The {ranks:count} ranks spent {percent:percent} of their time in MPI, and none of them was seen to"
        " get on in the last {seconds:seconds}."
    ),
    "straggler": Text(
        "The other ranks wait for {slow}: they spent {peers:percent} of their time in MPI, against"
        " {own:percent}.",
        "Divide the work more evenly. If it is even, check the slow rank's binding, or try another node.",
    ),
    "mpi-wait": Text(
        "The {ranks:count} ranks spent {percent:percent} of their time in MPI, communicating or waiting.",
        "Give each rank more work by running fewer of them, or send fewer and larger messages.",
    ),
    # Where the code was
    "steady-line": Text("{main_percent:percent} of the time is in {main_line}."),
    "start-line": Text("{main_percent:percent} of that wait is in {main_line}."),
    "idling-line": Text("{main_percent:percent} of the idle time is in {main_line}, in the main process."),
    "workers-line": Text("The workers spend {workers_percent:percent} of theirs in {workers_line}."),
    "whereabouts": Text("Meanwhile: {whereabouts}."),
    "open-phase": Text('The phase "{phase}" was open.'),
    # The GPUs' use
    "transfer-bound": Text(
        _LOST + " to copies between the host and the GPU.",
        "Keep the data on the GPU, or copy less of it. Copy the rest from pinned memory,"
        " while the GPU computes"
        " (pin_memory and non_blocking in PyTorch).",
    ),
    "copy-rate": Text("They moved {rate:bytes/s}."),
    "top-copy": Text("Most of that is {copies:count} copies from {copy}, which took {copy_seconds:brief}."),
    "top-kernel": Text("{kernel_percent:percent} of the kernels' time is in {kernel}."),
    "launch-bound": Text(
        _LOST + " in short gaps between {rate:count} kernels a second, which took {mean:brief} each.",
        "The host cannot launch them any faster. Use larger batches, torch.compile or CUDA graphs.",
    ),
    "gpu-straggler": Text(
        "The other GPUs wait for {who}: they spent {peers:percent} of their time in collectives, against"
        " {own:percent}.",
        "Divide the work more evenly. If it is even, check that rank's input, or try another node.",
    ),
    "one-loader": Text(
        _LOST + " waiting for input. One process does all the loading, with {cores:cores} cores busy.",
        _ADD_WORKERS,
    ),
    "few-loaders": Text(
        _LOST + " waiting for input, while the job kept {cores:cores} of {allocated:cores} cores busy.",
        _ADD_WORKERS,
    ),
    "saturated": Text(
        _LOST + " in dips while the job's cores were saturated.",
        "Make preparing the input cheaper, or move it to the GPUs.",
        "Or run more loaders, and ask for {request}.",
    ),
    "heavy-io": Text(
        _LOST + " in dips while the job read and wrote {io_rate:bytes/s} a node.",
        "Copy the data to the node's own disk, read ahead, and write in the background.",
    ),
    "writing": Text(
        _LOST + " in dips while the job wrote {write_rate:bytes/s} a node.",
        "Write checkpoints and results less often, or in the background.",
    ),
    "slow-storage": Text(
        _LOST + " waiting for input. The job read only {read_rate:bytes/s} with its cores idle,"
        " so it seems to wait on slow storage.",
        "Copy the data to the node's own disk, pack small files into a few large ones,"
        " and read with more workers.",
    ),
    "lagging": Text(
        "{who} averaged {own:percent} busy, against {peers:percent} for the peers.",
        "Spread the work evenly: check how the data or the domain is divided among the ranks.",
    ),
    "leading": Text(
        "{who} averaged {own:percent} busy, against {peers:percent} for the peers.",
        "The others seem to wait for this part. Give it less of the work, or find what slows it.",
    ),
    "low-gpu-use": Text(
        "{who} averaged only {busy:percent} busy.",
        "Give each GPU more to do at once, such as a larger batch or problem.",
        _OR,
    ),
    "gpu-rests": Text(
        "{who} rested for {percent:percent} of the time, in many pauses, and averaged {busy:percent} busy.",
        "Find what the program waits for between its bursts of work, such as data, a checkpoint or a server,"
        " and let that overlap the GPU's work.",
    ),
    "busy-but-empty": Text(
        "{who} looked {busy:percent} busy, but in kernels {activity}.",
        "Give each kernel more to do: a larger batch or grid, fused kernels, or several ranks on a GPU."
        " A rank that waits in a collective looks the same.",
    ),
    "tensor-cores-unused": Text(
        "{who} computed in plain FP32: those units were {fp32:percent} busy, and the"
        " tensor cores {tensor:percent}.",
        "If this is matrix work, try TF32 or mixed precision, which can be several times faster"
        " (torch.autocast, or torch.set_float32_matmul_precision('high')).",
    ),
    # The cores' use
    "bad-binding": Text(
        "{who} had {processes:count} processes bound to {allowed:count} of {threads:count} cores,"
        " while the others idled.",
        "{binding} Look for a taskset, numactl or OMP_PLACES that gives them all the same.",
    ),
    "serial-code": Text(
        "{who} ran on one core of {allocated:cores}.",
        "Turn on the program's threads or ranks, such as with OMP_NUM_THREADS.",
        _OR,
    ),
    "contention": Text(
        "On {who}, the job's threads waited for a core for {percent:percent} of the time "
        "that they needed one."
    ),
    "oversubscribed": Text(
        "They kept all {allocated:cores} cores busy.",
        "Run no more threads than there are cores: ranks times OMP_NUM_THREADS should equal the cores.",
    ),
    "competition": Text(
        "They got {cores:cores} cores.",
        "Check that the threads are not bound to the same cores, and that nothing else runs on those.",
    ),
    "low-cpu-use": Text(
        "{who} kept {cores:cores} of {allocated:cores} physical cores busy ({percent:percent}).",
        "Match the threads and ranks to the cores, and look for waits on files or the network.",
        _OR,
    ),
    # Memory
    "out-of-memory": Text(
        "{who} ran out of memory, and the kernel killed {kills:count} of the job's processes."
    ),
    "ended-for-memory": Text("The job ran out of memory, and was ended."),
    "limit-was": Text("The limit was {limit:bytes}."),
    "had-grown": Text("Memory had grown steadily by {per_minute:bytes} a minute, as in a leak."),
    "ours-killed": Text(
        "{who} reached the memory limit of {limit:bytes}, and {reason}."
        " That is a process of omnistat-lite's, not of the job's.",
        "The scheduler may record the job as out of memory all the same. Ask for 64 MiB more a node.",
    ),
    "near-limit": Text(
        "{who} came near the memory limit: {peak:bytes} of {limit:bytes} ({percent:percent})."
    ),
    "it-sufficed": Text("", "It was enough for this run. A larger input may not fit."),
    "more-memory": Text("", "Use less memory.", _OR),
    "more-nodes": Text("", "Use less memory on each node, or spread the job over more nodes."),
    "our-share": Text("omnistat-lite itself held up to {ours:bytes}, {our_percent:percent} of the limit."),
    "memory-growth": Text(
        "{who} used steadily more memory: {per_minute:bytes} a minute, up to {peak:bytes}.", _LEAK
    ),
    "will-hit-limit": Text(
        "At that rate it would hit the limit of {limit:bytes} after another {left:seconds}."
    ),
    "gpu-memory-growth": Text(
        "{who} used steadily more GPU memory: {per_minute:bytes} a minute, up to {peak:bytes}.",
        "Look for tensors that are kept from step to step, such as outputs or losses in a list."
        " In PyTorch, keep loss.item() instead.",
    ),
    "will-fill-card": Text(
        "At that rate it would fill the card's {limit:bytes} after another {left:seconds}."
    ),
    # Requests
    "memory-request": Text(
        "{who} needed at most {peak:bytes} of memory, of {granted:bytes} granted a node.",
        "A smaller request starts sooner.",
        "Ask for {request}.",
    ),
    "time-request": Text(
        "The job finished in {seconds:seconds}, of {limit:seconds} asked for.",
        "A shorter request starts sooner.",
        "Ask for {request}.",
    ),
    "cpu-request": Text(
        "{who} held {allocated:cores} physical cores, and seldom kept more than {cores:cores} busy.",
        "A smaller request starts sooner, and leaves cores for the node's other GPUs.",
        "Ask for {request}, with the same memory.",
    ),
}

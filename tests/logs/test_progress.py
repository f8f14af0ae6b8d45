"""The count that is followed in a job's output, and its rate on our own clock."""

import pytest
from support.logs import SAMPLES, Followed


def bar(done, total, label=""):
    """Its own times and rate are false, since they must not be believed."""
    return f"\r{label}{100 * done // total:3}%|███▋      | {done}/{total} [00:01<00:01, 99.00it/s]"


# Each gives what is printed for a count, and the total that it tells.
FORMS = {
    "tqdm": (lambda n: bar(n, 1000, "train: "), 1000),
    "tqdm without a total": (lambda n: f"\r{n}it [00:10,  2.00it/s]", None),
    "lightning": (lambda n: bar(n % 100, 100, f"Epoch {n // 100}: ")[:-1] + ", v_num=3]", None),
    "keras": (
        lambda n: (
            f"Epoch {n // 100 + 1}/10\n" * (n % 100 == 0)
            + "\b" * 40
            + f"\r{n % 100}/100 [=====>....] - ETA: 95s - loss: 0.11\n"
        ),
        1000,
    ),
    "keras 3": (
        lambda n: (
            f"Epoch {n // 100 + 1}/10\n" * (n % 100 == 0) + f"\x1b[1m{n % 100}/100\x1b[0m ━━━━ 3s 9ms/step\n"
        ),
        1000,
    ),
    "megatron": (
        lambda n: f" [2026-03-01 10:00:00] iteration {n:8}/    1000 | consumed samples: 64 |\n",
        1000,
    ),
    "gromacs": (
        lambda n: "1000 steps,   2.0 ps.\n" * (not n) + f"\rstep {n}, remaining wall clock time:    41 s",
        1000,
    ),
    "the log of gromacs": (
        lambda n: (
            "   nsteps      = 1000\n" * (not n)
            + f"   Step   Time\n   {n}   0.2\n\n   Pressure  Rmsd\n   999   1e-06\n"
        ),
        1000,
    ),
    "lammps": (
        lambda n: "run 1000\n   Step  Temp  E_pair\n" * (not n) + f"  {5000 + n}  1.44  -6.77e+00\n",
        1000,
    ),
    "plain": (lambda n: f"2026-03-01 10:00:00 INFO step {n}/1,000 lr=1e-4\n", 1000),
    "epochs": (lambda n: f"epoch {n} of 1000\n", 1000),
    "steps within epochs": (lambda n: f"Epoch [{n // 100 + 1}/10], Step [{n % 100}/100], Loss: 0.4\n", 1000),
    "every rank": (lambda n: "".join(f"{rank}: step {max(n - rank, 0)}/1000\n" for rank in range(4)), 1000),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_its_count_and_its_rate(tmp_path, name):
    text_of, total = FORMS[name]
    done, goal, rate, left, _ = Followed(tmp_path).each(map(text_of, range(0, 351, 10)), every=5).progress()
    assert (done, goal, rate) == (350, total, pytest.approx(2))
    assert left == (total and pytest.approx(325))


def test_the_steps_of_a_workflow_foretell_no_end(tmp_path):
    log = Followed(tmp_path).each(f"{n} of 40 steps ({n * 2.5:.0f}%) done\n" for n in range(1, 21))
    assert log.progress() == (20, 40, pytest.approx(1), None, None)


@pytest.mark.parametrize(
    ("file", "count", "losses"),
    [
        ("hf-trainer.log", (25, 25), [10.78, 10.31, 9.907, 9.633, 9.863]),
        ("lightning-rich-bar.log", (600, 600), []),
        ("srun-label-tqdm.log", (7, 120), []),
        ("tqdm-time-limit.log", (707, 1000), []),
    ],
)
def test_real_output_is_read_in_whatever_pieces_it_comes(tmp_path, file, count, losses):
    data = (SAMPLES / "recorded" / file).read_bytes()
    for size in (7, 100, len(data)):
        log = Followed(tmp_path).each(
            (data[at : at + size] for at in range(0, len(data), size)), every=size / 200
        )
        assert (log.progress()[:2], log.losses()) == (count, losses)


def test_bars_for_loading_and_evaluation_never_lead(tmp_path):
    log = Followed(tmp_path).each(bar(n, 4, "Loading checkpoint shards: ") for n in range(5))
    assert log.progress() is None
    for first in (0, 30):
        log.each(bar(n, 1000) for n in range(first, first + 30))
        log.each("\n" + bar(n, 8) for n in range(9))  # Hugging Face's Trainer gives this one no label
    assert log.progress()[:2] == (59, 1000)


def test_a_bar_for_each_epoch_yields_to_the_epochs(tmp_path):
    log = Followed(tmp_path)
    for epoch in range(1, 6):
        log.write(f"\nEpoch {epoch}/20\n", 0).each(bar(n, 10) for n in range(1, 11))
    assert log.progress()[:3] == (5, 20, pytest.approx(0.1))


def test_the_jump_of_a_resumed_run_is_no_speed(tmp_path):
    log = Followed(tmp_path).write(bar(0, 9000)).each(bar(4000 + n, 9000) for n in range(20))
    assert log.progress()[2:4] == pytest.approx((1, 9000 - 4019))


def test_output_that_comes_a_buffer_at_a_time_has_the_same_rate(tmp_path):
    text = "".join(f"step {n}/100000 loss {1 / (n + 1):.4f}\n" for n in range(1000, 5000)).encode()
    line = len(text) / 4000
    log = Followed(tmp_path).each(
        (text[at : at + 8192] for at in range(0, 12 * 8192, 8192)), every=8192 / line / 5
    )
    assert log.progress()[1:3] == (100000, pytest.approx(5, rel=0.01))


def test_the_best_rate_is_given_only_once_the_rate_is_steady(tmp_path):
    log = Followed(tmp_path, limit=4 * 3600)
    assert log.each((bar(n, 90000) for n in range(60)), every=1).progress()[4] is None
    assert log.each(bar(n, 90000) for n in range(60, 700)).progress()[4] == pytest.approx(90000 - 699)
    # One slow minute lengthens the forecast, but not the least time that is left.
    _, _, _, left, least = log.each((bar(n, 90000) for n in range(700, 706)), every=10).progress()
    assert left > 1.1 * least == pytest.approx(1.1 * (90000 - 705))


def test_only_the_training_loss_beside_a_count_is_taken(tmp_path):
    lines = [
        "loss scale: 65536",
        "step 1/9 val_loss: 5 loss: 0.9",
        "eval step 1/4 loss 7",
        "step 2/9 | lm loss: 8.1E-01",
    ]
    log = Followed(tmp_path).each(f"{line}\n" for line in [*lines, "step 3/9 loss nan"])
    assert log.losses() == [0.9, 0.81]
    assert 'omnistat_fom_not_finite{name="loss",source="output"}' in [
        name for _, row in log.samples for name in row
    ]


def test_a_pattern_of_the_users_own_leads(tmp_path):
    log = Followed(tmp_path, progress_pattern=r"t = (?P<done>[\d.]+) of (?P<total>[\d.]+)")
    log.each(f"t = {n / 4} of 50.0\niteration {n}/30\n" for n in range(20))
    assert log.progress()[:3] == (4.75, 50, pytest.approx(0.25))


@pytest.mark.parametrize(
    "line",
    [
        "Started 03/01/2026 by batch 7",
        "batch size: 32",
        "Step 1: loading the mesh",
        "max epochs 20, steps 100",
    ],
)
def test_words_that_count_nothing_are_no_progress(tmp_path, line):
    assert Followed(tmp_path).each([f"{line}\n"] * 5).progress() is None

from tests.diagnosis.watch import Watch, desired, seasoned, sessions, stranger


def test_signal_stays_within_its_bounds():
    assert desired(seasoned(max_workers=3).traffic(seconds=45, per_second=30)) == 3
    assert desired(seasoned(min_workers=4).reports[-1]) == 4


def test_signal_comes_down_one_worker_in_five_minutes():
    watch = Watch()
    watch.traffic(seconds=700, workers=6)
    assert [desired(watch.reports[seconds // 5]) for seconds in (30, 280, 330, 590, 640)] == [6, 6, 5, 5, 4]


def test_connection_budget_never_shrinks_a_fleet():
    assert desired(seasoned().traffic(sessions(stranger(9), usable=20), seconds=45, per_second=14)) == 2


def test_signal_does_not_chase_the_slowness_of_starting_workers():
    watch = seasoned()
    assert desired(watch.traffic(seconds=45, per_second=14)) == 4
    assert desired(watch.traffic(seconds=30, per_second=14, takes=(1.4,), workers=4)) == 4


def test_signal_rises_again_when_the_new_workers_are_not_enough():
    watch = seasoned()
    watch.traffic(seconds=45, per_second=14)
    assert desired(watch.traffic(seconds=90, per_second=22, workers=4)) >= 6


def test_signal_adds_a_worker_ahead_of_a_backlog_when_slots_stay_nearly_full():
    assert desired(Watch().traffic(seconds=120, per_second=9)) == 3


def test_signal_keeps_its_value_over_a_restart():
    watch = seasoned()
    watch.traffic(seconds=45, per_second=14)
    watch.restart()
    assert desired(watch.traffic(seconds=20, per_second=14)) == 4

import pytest

from data_manifest import DataError
from tests.data_manifest.support import raises_code

FILES = ["1.mp4", "2.mp4"]


def format_table(header, *cells):
    """One range for each set of cells, and a whole video of another class."""
    rows = [
        f"{name},{label},{row}" for name, label in zip(FILES, "ab", strict=False) for row in cells
    ]
    return "\n".join([f"video,label,{header}", *rows, "3.mp4,a", "4.mp4,b"])


def create_frame_times(path):
    return [i / 10 for i in range(1001)]


@pytest.fixture
def read_first_sample(dataset):
    def read_sample(header, cells, read_frame_times=create_frame_times):
        dataset.read_frame_times = read_frame_times
        files = [*FILES, "3.mp4", "4.mp4"]
        return dataset.scan_clips(files, format_table(header, cells)).manifest.samples[0]

    return read_sample


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Start (s),Stop (s),Duration (s)", "62.000,63.500,1.500"),
        ("begin,end", "62,63.5"),
        ("Onset,Offset", "1:02,0:01:03.5"),
        ("onset,offset", "00:01:02:000,00:01:03:500"),
        ("Begin Time,End Time", "0:01:02:000,63.5"),
        ("from,to", "62 s,63500 ms"),
        ("startTime,endTime", "62,63.5"),
        ("tmin,tmax", "62,63.5"),
        ("onset,duration", "62,1.5"),
        ("start_ms,duration_ms", "62000,1500"),
        ("start_s,length_ms", "62,1500"),
        ("Start [min],End [min]", "1.03333333,1.05833333"),
        ("Start (mm:ss),End (mm:ss)", "01:02,01:03.5"),
        ("Begin Time - ss.msec,End Time - ss.msec", "62.0,63.5"),
        ("Begin Time - hh:mm:ss.ms,Begin Time - msec,End Time - msec", "00:01:02.000,62000,63500"),
        ("start_frame,end_frame", "620,634"),
        ("First frame,Last frame,duration", "620,634,15"),
        ("frame_start,duration_frames", "620,15"),
        ("start_frame,duration_s", "620,1.5"),
        ("start_frame,stop_frame,start_timestamp,stop_timestamp", "620,635,0:01:02,0:01:03.5"),
        ("Start (s),Stop (s),Image index start,Duration (s)", "62,63.5,NA,1.51"),
    ],
)
def test_range_is_read_under_any_name_and_unit(read_first_sample, header, cells):
    assert read_first_sample(header, cells).time_fragment == "#t=62,63.5"


@pytest.mark.parametrize(
    ("header", "cells", "code"),
    [
        ("start,stop,duration", "2,3,2", "conflicting-times"),
        ("start,end,start_frame", "2,3,50", "conflicting-times"),
        ("time", "12.5", "unused-time-column"),
        ("Timestamp", "1:05-1:12", "unused-time-column"),
        ("start,duration_us", "1,500", "unused-time-column"),
        ("start,end,duration", ",4,1", "conflicting-times"),
        ("frame", "12", "unused-time-column"),
        ("start,end,start_of_meal", "1,2,3", "unused-time-column"),
        ("Start (hh:mm),End (hh:mm)", "1:05,1:10", "unused-time-column"),
        ("offset,duration", "5,2", "ambiguous-column"),
        ("start_frame,duration", "5,2", "ambiguous-column"),
        ("start_ms,end_ms", "1.500,2000", "ambiguous-time"),
        ("start_frame,end_frame", "1.5,3", "invalid-time"),
        ("start_frame,end_frame", "5,1001", "time-outside-video"),
        ("Start (mm:ss)", "1.30", "ambiguous-time"),
        ("begin,end", "2027-01-02 10:00:03,5", "invalid-time"),
        pytest.param("begin,end", f"1,{'9' * 100_000}:00:00", "invalid-time", id="huge"),
        ("begin,end", "00:01:02:12,90", "invalid-time"),
    ],
)
def test_ambiguous_time_is_rejected(read_first_sample, header, cells, code):
    with raises_code(code, "line 2"):
        read_first_sample(header, cells)


def test_other_columns_remain_metadata(read_first_sample):
    header = "duration,frames,start_date,time,from,start_x,attend"
    sample = read_first_sample(header, "9.5,240,2026-05-01,morning,kitchen,12,1")
    assert sample.time_fragment == ""
    assert list(sample.metadata) == header.split(",")
    assert read_first_sample("start,end,duration", "1,3,2").metadata == {"duration": "2"}


def test_frame_indices_use_real_times_and_include_the_last(read_first_sample):
    def create_uneven_times(path):
        return [0, 0.5, 2, 2.25, 3]

    assert (
        read_first_sample("start_frame,end_frame", "1,1", create_uneven_times).time_fragment
        == "#t=0.5,2"
    )
    assert (
        read_first_sample("start_frame,end_frame", "2,4", create_uneven_times).time_fragment
        == "#t=2,3"
    )


def test_frame_times_are_read_once_and_unreadable_video_fails(dataset):
    requested_names = []

    def read_frame_times(path):
        requested_names.append(path.name)
        if path.name == "1.mp4":
            raise DataError("is cut short")
        return create_frame_times(path)

    text = format_table("start_frame,end_frame", "0,9", "20,29")
    dataset.read_frame_times = read_frame_times
    result = dataset.scan_clips([*FILES, "3.mp4", "4.mp4"], text)
    manifest = result.manifest
    assert requested_names == FILES
    assert result.failures == {"1.mp4": "is cut short"}
    assert [sample.name for sample in manifest.samples[:2]] == ["2.mp4#t=0,1", "2.mp4#t=2,3"]


def test_range_without_a_video_is_rejected(scan_clips):
    with raises_code("missing-video-name", "line 3"):
        scan_clips(FILES, "video,label,start,end\n1.mp4,a,0,1\n,b,1,2\n")

from vidrec.bouts.segments import Segment
from vidrec.prediction.timeline_files import format_subtitles


def test_subtitles_escape_markup_and_line_breaks_in_labels():
    subtitles = format_subtitles([Segment(3, 5, "<b>\n\n", 0.875)], "comment")
    assert subtitles.endswith("00:00:03.000 --> 00:00:05.000\n&lt;b&gt; (88%)\n")

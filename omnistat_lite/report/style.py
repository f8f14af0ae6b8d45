"""The colours of every report."""

INK, MUTED, RULE, WASH, WHITE = "#16263a", "#5d6b7c", "#d9dfe6", "#f2f5f8", "#ffffff"
ACCENT, PALE = "#0072b2", "#b4cfe4"
ALERT, ALERT_WASH = "#a84300", "#fdf0e1"
SEVERITY_COLOURS = {"critical": "#b3121b", "warning": ALERT, "info": ACCENT}
NO_DATA = "#e3e3e3"
# After Okabe and Ito, whose colours stay apart for colour-blind readers; indigo stands in for their yellow.
SERIES = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#555555")
STATE_COLOURS = (
    *SERIES[:2],
    SERIES[6],
    *SERIES[2:4],
    SERIES[5],
    "#b9c2cc",
    SERIES[7],
)  # of the parts of the time

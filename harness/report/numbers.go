package report

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"census/harness/evidence"
	"census/harness/evidence/stats"
)

// significant writes that many digits, with an exponent only for what is very large or very small.
func significant(value float64, digits int) string {
	size := math.Abs(value)
	switch {
	case size == 0:
		return "0"
	case size < 1e-4 || size >= 1e6:
		return strconv.FormatFloat(value, 'e', 1, 64)
	}
	return strconv.FormatFloat(value, 'f', max(0, digits-1-int(math.Floor(math.Log10(size)))), 64)
}

// exact is for a limit and what is held to it, where rounding could hide the difference.
func exact(value float64) string { return strconv.FormatFloat(value, 'g', 6, 64) }

// percent shows 100% only for all.
func percent(share float64) string {
	if share == 1 {
		return "100%"
	}
	return fmt.Sprintf("%.1f%%", min(100*share, 99.9))
}

func signed(text string) string {
	if text == "0" || strings.HasPrefix(text, "-") {
		return text
	}
	return "+" + text
}

// change describes a ratio as a rise or a fall.
func change(ratio float64) string {
	if ratio >= 10 {
		return "×" + significant(ratio, 3)
	}
	if math.Abs(ratio-1) < 0.00005 {
		return "0.00%"
	}
	return fmt.Sprintf("%+.2f%%", 100*(ratio-1))
}

func size(bytes int64) string { return humanize.BytesN(uint64(max(0, bytes)), 3) }

func count[N int | int64 | uint32 | float64](n N) string { return humanize.Comma(int64(n)) }

// Number writes a common metric as tables show it.
func Number(metric evidence.Metric, value float64) string {
	return format(evidence.Common.Of(metric), value)
}

func format(descriptor evidence.Descriptor, value float64) string {
	digits := cmp.Or(descriptor.Digits, 3)
	switch unit := descriptor.Unit; {
	case unit == evidence.Ratio:
		return change(value)
	case unit == evidence.Share && digits < 3:
		return fmt.Sprintf("%.0f%%", 100*value)
	case unit == evidence.Share:
		return percent(value)
	case unit == evidence.Count:
		return count(value)
	case unit == evidence.Bytes:
		return size(int64(value))
	case unit == evidence.Seconds:
		return significant(value, digits) + " s"
	}
	return significant(value, digits)
}

// difference writes what a pair holds for a metric. Top-1 is in percentage points.
func difference(metric evidence.Metric, value float64) string {
	switch metric {
	case evidence.PPLRatio:
		return change(value)
	case evidence.Top1:
		return fmt.Sprintf("%+.2f", 100*value)
	}
	return signed(significant(value, 3))
}

func span(write func(evidence.Metric, float64) string, metric evidence.Metric, interval stats.Interval) string {
	return write(metric, interval.Low) + " to " + write(metric, interval.High)
}

package core

import "testing"

func TestALoadAtAKnownCapacityIsSaturatedThoughNothingWaits(t *testing.T) {
	m := &Mount{declared: Rate{IOPS: 1000}, disk: &disk{identity: identity{Calibrated: Rate{500, 20e6}}}}
	for load, want := range map[Load]string{
		{ReadIOPS: 600, ReadBytesPerSecond: 3e6}:                                      "",
		{ReadIOPS: 600, WriteIOPS: 390}:                                               "iops",
		{WriteIOPS: 80, WriteBytesPerSecond: 19.5e6}:                                  "bandwidth",
		{ReadIOPS: 990, ReadBytesPerSecond: 9e6, Saturated: true, Limit: "bandwidth"}: "iops",
	} {
		if got := m.againstCapacity(&load); got.Limit != want || got.Saturated != (want != "") {
			t.Errorf("%+v became %+v, want the limit %q", load, *got, want)
		}
	}
}

func TestUtilizationNeedsTheLimitThatTheLoadWouldMeet(t *testing.T) {
	small, large := Load{ReadIOPS: 200, ReadBytesPerSecond: 8e5}, Load{ReadIOPS: 8, ReadBytesPerSecond: 8e6}
	for _, c := range []struct {
		learned Rate
		load    Load
		known   bool
	}{{Rate{IOPS: 200}, small, true}, {Rate{IOPS: 200}, large, false}, {Rate{BytesPerSecond: 8e6}, small, false}, {Rate{BytesPerSecond: 8e6}, large, true}} {
		m := &Mount{disk: &disk{identity: identity{Learned: c.learned}}, reading: Reading{Load: &c.load}}
		if got := m.utilization(); (got != nil) != c.known || (c.known && *got != 1) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

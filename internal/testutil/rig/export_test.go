package rig

// ThrottledDevice is the number of the device that carries the disk's throttle rules.
func (d *Disk) ThrottledDevice() string { return d.lower.number }

// RuleFile is one of the files that list the throttle rules.
func RuleFile() string { return rules(Limits{})[0].file }

package core

import "time"

const (
	// A lease is surveyed when it falls unused, and then every surveyEvery. That is stretched so that
	// each lease of a crowded node has surveyGap, and a large one costs 1/surveyRest of the time.
	surveyEvery = 10 * time.Second
	surveyGap   = 60 * time.Millisecond
	surveyRest  = 100
	maxSurveys  = 500
)

// survey is what the daemon itself has seen of a lease's directories.
type survey struct {
	// byDisk is the space that they take, or nil if they could not all be read.
	byDisk map[string]uint64
	locked bool
	next   time.Time
}

func (s *survey) bytes() *uint64 {
	if s.byDisk == nil {
		return nil
	}
	var sum uint64
	for _, bytes := range s.byDisk {
		sum += bytes
	}
	return &sum
}

// Survey is the outcome of looking at one folder.
type Survey struct {
	Folder
	// Bytes is the space that its directories take on each disk, or nil if that is unknown.
	Bytes map[string]uint64
	// Locked is set if some holder has one of its locks.
	Locked bool
	Took   time.Duration

	asked time.Time
}

// ToSurvey returns the folders that are due for a look. It returns no more until Surveyed is called.
func (n *Node) ToSurvey(now time.Time) (surveys []Survey) {
	if n.measuring {
		return nil
	}
	for _, l := range n.leases.byID {
		// An active lease's first look can wait, so that a burst of grants has the disks to itself. After a
		// large burst the first looks are as far apart as later ones.
		if l.survey.next.IsZero() && l.state == Active {
			l.survey.next = now.Add(n.surveyInterval() - surveyEvery*3/4)
		}
		if (l.state == Active || l.waiting()) && !now.Before(l.survey.next) && len(surveys) < maxSurveys {
			l.survey.next = now.Add(n.surveyInterval())
			surveys = append(surveys, Survey{Folder: n.folder(l), asked: now})
		}
	}
	n.measuring = len(surveys) > 0
	return surveys
}

func (n *Node) surveyInterval() time.Duration {
	return max(surveyEvery, time.Duration(len(n.leases.byID))*surveyGap)
}

// Surveyed takes the outcomes. A lease that is wholly out of reach keeps what was last known of it.
func (n *Node) Surveyed(surveys []Survey, now time.Time) {
	n.measuring = false
	for _, s := range surveys {
		l := s.lease
		if len(s.Sites) == 0 {
			continue
		}
		l.survey.byDisk, l.survey.next = s.Bytes, l.survey.next.Add(surveyRest*s.Took)
		if l.inChore || !l.choreEnded.Before(s.asked) { // the lock may have been the daemon's own
			continue
		}
		if l.survey.locked = s.Locked; l.state == Expired && s.Locked {
			l.UnusedSince = now
			n.leases.save(l, now)
		}
	}
}

package lockfile

// setLock is F_OFD_SETLK. The daemon needs Linux; this lets task code compile on a Mac.
const setLock = 90

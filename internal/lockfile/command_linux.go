package lockfile

// setLock is F_OFD_SETLK. Unlike a process's lock, it also excludes other holders in this process.
const setLock = 37

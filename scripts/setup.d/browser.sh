# The status page is tested in Chromium, and its JSDoc types are checked by TypeScript's compiler.
debian chromium fonts-dejavu-core
conda typescript 'typescript=5.9' nodejs

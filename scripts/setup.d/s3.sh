conda seaweedfs 'seaweedfs=4.18'

// Hashes of keys. All but SaltedHash decide what is stored, and so may never change.

#ifndef KERNELS_TABLE_KEYS_H_
#define KERNELS_TABLE_KEYS_H_

#include <cstdint>
#include <random>

namespace tf_embeddingbag::dynamic {

// The finalizer of SplitMix64: a bijection in which every bit affects every other.
inline uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

// Every key belongs to one of this many parts. A shard is a run of parts and a file holds each part
// by itself, so a file does not depend on the number of shards. 120 has many divisors.
inline constexpr int kParts = 120;

inline int PartOf(int64_t key) { return static_cast<int>((Scramble(key) >> 32) * kParts >> 32); }

// The parts of one shard.
struct PartRange {
  static PartRange OfShard(int shard, int shards) {
    return {shard * kParts / shards, (shard + 1) * kParts / shards};
  }

  int size() const { return end - begin; }

  int begin = 0;
  int end = kParts;
};

// For probing. It is a bijection too, but differs in each process, so that nobody can choose keys
// that collide. No result depends on it.
inline const uint64_t kSalt = std::random_device()() * 0x9E3779B97F4A7C15U;
inline uint64_t SaltedHash(int64_t key) { return Scramble(key ^ kSalt); }

}  // namespace tf_embeddingbag::dynamic

#endif  // KERNELS_TABLE_KEYS_H_

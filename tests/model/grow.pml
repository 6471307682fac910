/* The protocol of include/rondo/engine/comm/grow.hpp, for spin. Sets of ranks are bit masks.
 *
 * One round of agreement is a single step here, with the properties that agreement.pml shows: a view needs the votes of
 * all its members and a quorum, and no living member of a decided view ever holds a larger one.
 *
 *   MEMBERS, NEWCOMERS  how many; the members come first
 *   DEATHS              how many may die. The network may also be cut once, anywhere, and any rank may give up
 *   FLAW                1 to 3 each leave one rule out, and the check must then fail
 */
#define RANKS (MEMBERS + NEWCOMERS)
#define ALL ((1 << RANKS) - 1)
#define OLD_RANKS ((1 << MEMBERS) - 1)
#define BIT(r) (1 << (r))
#define HAS(s, r) (((s) & BIT(r)) != 0)
#define COUNT(s) (((s) & 1) + (((s) >> 1) & 1) + (((s) >> 2) & 1) + (((s) >> 3) & 1) + (((s) >> 4) & 1) + (((s) >> 5) & 1))

/* Where each rank is. One that is in none of these has died or left. */
byte setting_up = ALL, first_vote, second_vote, barrier, in_old, in_new;

byte voted, ready, bound_to_abort, committed, reached_barrier;
byte dead, far_side, dead_before_cut;
bool faults_ended, old_goes_on, new_goes_on;

#define SIDE(r) (HAS(far_side, r) -> far_side : ALL & ~far_side)
#define SILENT(r, among) ((among) & ~SIDE(r) & ~dead_before_cut)
#define QUORUM(view, r, among) (COUNT(view) > COUNT(SILENT(r, among)))
#define GROWING (setting_up | first_vote | second_vote | barrier)
#define VOTERS(r) (SIDE(r) & OLD_RANKS & GROWING)
#define IS_MEMBER (me < MEMBERS)

/* The first round ends in a commit only if its view has all members, and all are ready. */
#define FULL_VIEW (voted == OLD_RANKS && !HAS(bound_to_abort, me))
#define SMALLER_VIEW (VOTERS(me) != OLD_RANKS && (VOTERS(me) & ~first_vote) == 0)

inline leave() {
  setting_up = setting_up & ~BIT(me); first_vote = first_vote & ~BIT(me); second_vote = second_vote & ~BIT(me);
  barrier = barrier & ~BIT(me); in_old = in_old & ~BIT(me); in_new = in_new & ~BIT(me)
}

inline move(to) { leave(); to = to | BIT(me) }

inline enter_barrier() { move(barrier); reached_barrier = reached_barrier | BIT(me) }

proctype rank(byte me) {
end:
  do
  :: d_step { HAS(setting_up, me) && IS_MEMBER -> move(first_vote); voted = voted | BIT(me); ready = ready | BIT(me) }
  :: d_step { HAS(setting_up, me) && IS_MEMBER -> move(first_vote); voted = voted | BIT(me) }
  :: d_step { HAS(setting_up, me) && !IS_MEMBER -> enter_barrier() }

  :: d_step { HAS(first_vote, me) && FULL_VIEW ->
              if
              :: ready != OLD_RANKS -> move(in_old)
              :: ready == OLD_RANKS && FLAW == 1 -> enter_barrier()
              :: else -> move(second_vote); committed = committed | BIT(me)
              fi }
  :: d_step { HAS(first_vote, me) && !HAS(bound_to_abort, me) && SMALLER_VIEW ->
              if
              :: QUORUM(VOTERS(me), me, OLD_RANKS) -> bound_to_abort = bound_to_abort | VOTERS(me)
              :: else -> leave()
              fi }
  :: d_step { HAS(first_vote, me) && HAS(bound_to_abort, me) -> move(in_old) }

  /* A member that has already passed the second round has voted in it too. */
  :: d_step { HAS(second_vote, me) && (VOTERS(me) & ~committed) == 0 ->
              if
              :: QUORUM(VOTERS(me), me, OLD_RANKS) -> enter_barrier()
              :: else -> leave()
              fi }

  /* A member keeps the larger communicator even if the barrier fails. A newcomer does not. */
  :: d_step { HAS(barrier, me) && reached_barrier == ALL -> move(in_new) }
  :: d_step { HAS(barrier, me) && (far_side != 0 || (GROWING | in_new) != ALL) ->
              if
              :: IS_MEMBER || FLAW == 3 -> move(in_new)
              :: else -> leave()
              fi }

  /* An exception ends the call. A member that has voted as ready may not shrink the old communicator afterwards. */
  :: d_step { HAS(setting_up | first_vote | second_vote, me) && IS_MEMBER && !faults_ended ->
              if
              :: !HAS(ready, me) || FLAW == 2 -> move(in_old)
              :: else -> leave()
              fi }
  :: d_step { HAS(GROWING | in_old | in_new, me) && COUNT(dead) < DEATHS && !faults_ended ->
              dead = dead | BIT(me); leave() }

  /* The program shrinks what it has, once the ranks on its side have come or gone. */
  :: d_step { HAS(in_old, me) && !old_goes_on && (SIDE(me) & OLD_RANKS & GROWING) == 0 &&
              QUORUM(SIDE(me) & in_old, me, OLD_RANKS) -> old_goes_on = true; assert(!new_goes_on) }
  :: d_step { HAS(in_new, me) && !new_goes_on && (SIDE(me) & GROWING) == 0 &&
              QUORUM(SIDE(me) & in_new, me, ALL) -> new_goes_on = true; assert(!old_goes_on) }
  od
}

init {
  byte r;
  atomic { for (r : 0 .. RANKS - 1) { run rank(r) } }

  /* Rank 0 is on the near side. With nobody on the far side there is no cut. */
  atomic {
    select (r : 0 .. ALL / 2);
    far_side = 2 * r;
    dead_before_cut = dead;
    r = 0
  }

  /* Whenever the faults stop, once nothing more can happen, no rank still waits. */
  faults_ended = true;
  timeout;
  assert(GROWING == 0)
}

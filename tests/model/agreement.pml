/* The agreement of include/rondo/control/agreement/agreement.hpp, for spin. Sets of ranks are bit masks.
 *
 *   RANKS       how many
 *   DEATHS      how many may die
 *   SUSPICIONS  how often a rank may take another for silent, rightly or not; a network partition is several of these.
 *               A suspicion that is refuted, and a connection that resumes, change nothing here
 *   DELAYS      if set, a message can stay in a link while its sender moves on
 *   FLAW        1 to 4 each leave one rule out, and the check must then fail
 */
#define ALL ((1 << RANKS) - 1)
#define BIT(r) (1 << (r))
#define COUNT(s) (((s) & 1) + (((s) >> 1) & 1) + (((s) >> 2) & 1) + (((s) >> 3) & 1) + (((s) >> 4) & 1))
#define VIEW(m) (ALL & ~(m.gone | m.silent))
#define IN(r, m) ((VIEW(m) & BIT(r)) != 0)
#define LIVES(r) ((dead & BIT(r)) == 0)
#define UNDECIDED(r) (LIVES(r) && !at[r].decided)
#define MAJORITY(m) (COUNT(VIEW(m)) > COUNT(m.silent))

typedef marks { byte gone, silent, voted; bool decided }

marks at[RANKS];
byte dead, suspicions;
bool faults_ended;
hidden byte i, j, mine;

#ifdef DELAYS
marks link[RANKS * RANKS];
#define SAID(from, to) link[from * RANKS + to]
#else
#define SAID(from, to) at[from]
#endif

/* Of two decided views one lies within the other, so there is one job, even if the ranks of one have ended by the
 * time that the other is decided. No living member of the smaller holds the larger, so all that stay hold the same. */
inline check() {
  for (i : 0 .. RANKS - 1) {
    for (j : 0 .. RANKS - 1) {
      assert(!(at[i].decided && at[j].decided && IN(i, at[i]) && IN(j, at[j])) ||
             (VIEW(at[i]) & ~VIEW(at[j])) == 0 || (VIEW(at[j]) & ~VIEW(at[i])) == 0);
      assert(!(at[i].decided && at[j].decided && LIVES(i) && LIVES(j) && IN(i, at[i]) && IN(j, at[j])) ||
             VIEW(at[i]) == VIEW(at[j]) ||
             ((VIEW(at[i]) & ~VIEW(at[j])) == 0 && !IN(j, at[i])) ||
             ((VIEW(at[j]) & ~VIEW(at[i])) == 0 && !IN(i, at[j])))
    }
  }
  skip  /* a loop may not end a d_step */
}

inline renew_vote() {
  if
  :: !at[me].decided && IN(me, at[me]) ->
     at[me].voted = at[me].voted | BIT(me);
     at[me].decided = at[me].voted == VIEW(at[me]) && (FLAW == 1 || MAJORITY(at[me]))
  :: else
  fi;
  check()
}

inline exclude(more_gone, more_silent) {
  mine = VIEW(at[me]);
  at[me].silent = at[me].silent | (more_silent);
  at[me].gone = (at[me].gone | (more_gone)) & ~at[me].silent;
  at[me].voted = (VIEW(at[me]) == mine -> at[me].voted : 0)
}

inline copy(to, from) {
  to.gone = from.gone; to.silent = from.silent; to.voted = from.voted; to.decided = from.decided
}

#define HEARD SAID(other, me)
#define HAS_NEW_MARKS (HEARD.decided || (HEARD.silent & ~at[me].silent) != 0 || (VIEW(at[me]) & ~VIEW(HEARD)) != 0 || \
                       (VIEW(at[me]) == VIEW(HEARD) && (HEARD.voted & ~at[me].voted) != 0))

/* What one rank does about one other. A step that would change nothing is not enabled. */
proctype pair_of_ranks(byte me, other) {
end:
  do
#ifdef DELAYS
  :: d_step { LIVES(other) && UNDECIDED(me) && IN(other, at[me]) &&
              (HEARD.gone != at[other].gone || HEARD.silent != at[other].silent ||
               HEARD.voted != at[other].voted || HEARD.decided != at[other].decided) ->
              copy(HEARD, at[other]) }
#endif
  :: d_step { UNDECIDED(me) && (FLAW == 2 || IN(other, at[me])) && HAS_NEW_MARKS ->
              if
              :: HEARD.decided -> copy(at[me], HEARD)
              :: else -> exclude(HEARD.gone, HEARD.silent);
                         at[me].voted = at[me].voted | (VIEW(at[me]) == VIEW(HEARD) -> HEARD.voted : 0)
              fi;
              renew_vote() }
  :: d_step { UNDECIDED(me) && IN(other, at[me]) && !faults_ended && suspicions < SUSPICIONS ->
              suspicions++; exclude(0, BIT(other)); renew_vote() }

  /* Until its death is first noticed, a rank might as well be slow. Its last messages may have been lost with a
   * connection that was reset, so the others need not learn whom it had found silent. But if it had dropped this rank,
   * the two have been out of touch, and its end counts only as silence. */
  :: d_step { UNDECIDED(me) && IN(other, at[me]) && (!LIVES(other) || (!faults_ended && COUNT(dead) < DEATHS)) ->
              dead = dead | BIT(other);
              if
              :: (at[other].silent & BIT(me)) != 0 && FLAW != 3 -> exclude(0, BIT(other))
              :: else -> exclude(BIT(other), 0)
              fi;
              renew_vote() }

  /* A reset by itself is no proof of a death. */
  :: d_step { FLAW == 4 && UNDECIDED(me) && IN(other, at[me]) && !faults_ended -> exclude(BIT(other), 0); renew_vote() }

  /* A rank without a majority throws from shrink, which excludes it. */
  :: d_step { UNDECIDED(me) && IN(me, at[me]) && !MAJORITY(at[me]) -> exclude(BIT(me), 0) }
  od
}

init {
  byte a, b;
  atomic {
    for (a : 0 .. RANKS - 1) {
      at[a].voted = BIT(a);
      for (b : 0 .. RANKS - 1) {
        if
        :: a != b -> run pair_of_ranks(a, b)
        :: else
        fi
      }
    }
  }

  /* Whenever the faults stop, once nothing more can happen, no rank still waits. */
  d_step { faults_ended = true; suspicions = 0 }
  timeout;
  atomic { for (a : 0 .. RANKS - 1) { assert(!UNDECIDED(a) || !IN(a, at[a])) } }
}

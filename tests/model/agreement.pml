/* The agreement of include/rondo/control/agreement/agreement.hpp, for spin. Sets of ranks are bit masks.
 *
 *   RANKS       how many
 *   DEATHS      how many may die
 *   SUSPICIONS  how often a rank may take another for silent, rightly or not; a cut network is several of these
 *   DELAYS      if set, marks wait in a link while their sender moves on
 *   FLAW        1 and 2 each leave one rule out, and the check must then fail
 */
#define ALL ((1 << RANKS) - 1)
#define BIT(r) (1 << (r))
#define COUNT(s) (((s) & 1) + (((s) >> 1) & 1) + (((s) >> 2) & 1) + (((s) >> 3) & 1) + (((s) >> 4) & 1))
#define VIEW(m) (ALL & ~(m.gone | m.silent))
#define IN(r, m) ((VIEW(m) & BIT(r)) != 0)
#define LIVES(r) ((dead & BIT(r)) == 0)
#define COUNTS(r) (LIVES(r) && !at[r].decided)
#define MAJORITY(m) (COUNT(VIEW(m)) > COUNT(m.silent))

typedef marks { byte gone, silent, signs; bool decided }

marks at[RANKS];
byte dead, suspicions;
bool calm;  /* no more faults */
hidden byte i, j, mine;

#ifdef DELAYS
marks link[RANKS * RANKS];
#define SAID(from, to) link[from * RANKS + to]
#else
#define SAID(from, to) at[from]
#endif

/* Of two decided views one lies within the other, so there is one job. No member of the smaller holds the larger, so
 * all that stay hold the same. */
inline check() {
  for (i : 0 .. RANKS - 1) {
    for (j : 0 .. RANKS - 1) {
      assert(!(at[i].decided && at[j].decided && LIVES(i) && LIVES(j) && IN(i, at[i]) && IN(j, at[j])) ||
             VIEW(at[i]) == VIEW(at[j]) ||
             ((VIEW(at[i]) & ~VIEW(at[j])) == 0 && !IN(j, at[i])) ||
             ((VIEW(at[j]) & ~VIEW(at[i])) == 0 && !IN(i, at[j])))
    }
  }
  skip  /* a loop may not end a d_step */
}

inline settle() {
  if
  :: !at[me].decided && IN(me, at[me]) ->
     at[me].signs = at[me].signs | BIT(me);
     at[me].decided = at[me].signs == VIEW(at[me]) && (FLAW == 1 || MAJORITY(at[me]))
  :: else
  fi;
  check()
}

inline strike(more_gone, more_silent) {
  mine = VIEW(at[me]);
  at[me].silent = at[me].silent | (more_silent);
  at[me].gone = (at[me].gone | (more_gone)) & ~at[me].silent;
  at[me].signs = (VIEW(at[me]) == mine -> at[me].signs : 0)
}

inline copy(to, from) {
  to.gone = from.gone; to.silent = from.silent; to.signs = from.signs; to.decided = from.decided
}

#define HEARD SAID(other, me)
#define IS_NEWS (HEARD.decided || (HEARD.silent & ~at[me].silent) != 0 || (VIEW(at[me]) & ~VIEW(HEARD)) != 0 || \
                 (VIEW(at[me]) == VIEW(HEARD) && (HEARD.signs & ~at[me].signs) != 0))

/* What one rank does about one other. A step that would change nothing is not enabled. */
proctype dealings(byte me, other) {
end:
  do
#ifdef DELAYS
  :: d_step { LIVES(other) && COUNTS(me) && IN(other, at[me]) &&
              (HEARD.gone != at[other].gone || HEARD.silent != at[other].silent ||
               HEARD.signs != at[other].signs || HEARD.decided != at[other].decided) ->
              copy(HEARD, at[other]) }
#endif
  :: d_step { COUNTS(me) && (FLAW == 2 || IN(other, at[me])) && IS_NEWS ->
              if
              :: HEARD.decided -> copy(at[me], HEARD)
              :: else -> strike(HEARD.gone, HEARD.silent);
                         at[me].signs = at[me].signs | (VIEW(at[me]) == VIEW(HEARD) -> HEARD.signs : 0)
              fi;
              settle() }
  :: d_step { COUNTS(me) && IN(other, at[me]) && !calm && suspicions < SUSPICIONS ->
              suspicions++; strike(0, BIT(other)); settle() }

  /* Until its death is first noticed, a rank might as well be slow. The news comes behind the dead rank's own news of
   * silent ranks, but maybe not behind its marks. */
  :: d_step { COUNTS(me) && IN(other, at[me]) && (!LIVES(other) || (!calm && COUNT(dead) < DEATHS)) ->
              dead = dead | BIT(other);
              strike(BIT(other), at[other].silent); settle() }

  /* It throws. */
  :: d_step { COUNTS(me) && IN(me, at[me]) && !MAJORITY(at[me]) -> strike(BIT(me), 0) }
  od
}

init {
  byte a, b;
  atomic {
    for (a : 0 .. RANKS - 1) {
      at[a].signs = BIT(a);
      for (b : 0 .. RANKS - 1) {
        if
        :: a != b -> run dealings(a, b)
        :: else
        fi
      }
    }
  }

  /* Whenever the faults stop, once nothing more can happen, no rank still waits. */
  d_step { calm = true; suspicions = 0 }
  timeout;
  atomic { for (a : 0 .. RANKS - 1) { assert(!COUNTS(a) || !IN(a, at[a])) } }
}

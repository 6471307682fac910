// What rondo-doctor makes of the facts that it has collected: advice, and a report for people.
#pragma once

#include <string>

#include "facts.hpp"

namespace doctor {

// What is wrong and what to do about it, as a list of {topic, text}.
json advise(const json& report);

std::string as_text(const json& report);

}  // namespace doctor
